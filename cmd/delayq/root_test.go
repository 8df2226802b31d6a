package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUsageErrors(t *testing.T) {
	// The dialer always fails, so each usage error must precede any connection attempt.
	cli := newCLIRunner(t, "amqp://sim/").withFailingDialer()
	for line, expected := range map[string]string{
		"recieve":                             "receive", //nolint:misspell // deliberate misspelling
		"dead lst":                            `unknown command "lst"`,
		"stats --nope":                        "See 'delayq stats --help'",
		"stats amqp://user:s3cret@sim/":       "amqp://user:xxxxx@sim/",
		"stats --url amqp://user:s3cret#@sim": "URL",
		"stats --url amqp://sim/?qeue=a":      `unknown URL parameter "qeue"`,
		"stats --interval 0":                  "at least",
		"run nowhere.jsonl":                   "nowhere.jsonl",
		"cancel":                              "at least 1 arg",
		"schedule --after 90 --body x":        "90 has no unit",
		"schedule --at 2030-01-31 --body x":   "no time zone",
		"schedule --after 1s --at 2030-01-31": "after at",
		"schedule --after 1s hello":           "use --body",
		"schedule --after 1s":                 "no body",
		"schedule --after 3654d --body x":     "limit of 10 years",
		"schedule --key= --body x":            "--key is empty",
		"schedule -H tenant --body x":         "not name=value",
		"schedule -H a=1 -H a=2 --body x":     "twice",
		"receive --raw --json":                "are mutually exclusive",
		"destroy --force --url=":              "--url is empty",
		"destroy --management-url=":           "--management-url is empty",
		"stats --management-url sim:15672":    "management URL must have the form",
		"provision --bridge-from=":            "has no name",
		"schedule --body-file .":              "is a directory",
		"dead redrive --all --after 3654d":    "limit of 10 years",
		"dead purge":                          "invalid selection",
		"dead purge --all --key k":            "invalid selection",
		"dead purge --all --reason=":          "--reason is empty",
		"dead list --since 2030-01-31":        "no time zone",
		"dead list -H tenant":                 "not name=value",
		"get":                                 "accepts 1 arg",
		"list --state late":                   `state "late" is not one of`,
		"list --due-before 90":                "bare number",
		"reschedule k":                        "at least one of the flags",
		"reschedule k --now --by 1m":          "none of the others",
		"reschedule k --now=false":            "sets no due time",
		"reschedule k --at 1h":                "not a valid time",
		"reschedule k --at 9999-01-01T00:00Z": "10 years",
		"schedule --if-absent --body x":       "needs --key",
		"dead redrive order-42":               "use --key",
	} {
		assert.Contains(t, cli.requireFailure(exitUsage, strings.Fields(line)...), expected, line)
	}
}

func TestMisplacedURLHasPasswordMasked(t *testing.T) {
	cli := newCLIRunner(t, "amqp://sim/").withFailingDialer()
	for _, password := range []string{"my s3cret", "s3cret" + strings.Repeat("0", 64)} {
		url := "amqp://user:" + password + "@sim/"
		for _, args := range [][]string{{"stats", url}, {"run", url}, {"receive", "--wait", url}} {
			assert.Contains(t, cli.requireFailure(exitUsage, args...), "amqp://user:xxxxx@sim/")
		}
	}
}

func TestCredentialsInAnyArgumentAreMasked(t *testing.T) {
	cli := newCLIRunner(t, "amqp://sim/").withFailingDialer()
	for _, password := range []string{"s3cret", `"s3cret"`, "a:s3cret@b", "s3cret/\n", "s3cret" + strings.Repeat("0", 300)} {
		for _, prefix := range []string{"user:", ":", "amqp://user:", "http://user:"} {
			for _, line := range []string{
				"ARG", "stats ARG", "dead ARG", "help ARG", "completion ARG", "run ARG", "dead purge ARG", "stats --ARG", "stats -ARG",
				"stats --url ARG", "stats --timeout=ARG", "stats --json=ARG", "dead list -n ARG", "doctor --management-url ARG/?",
				"schedule --at ARG --body x", "schedule -H ARG --body x", "schedule --body-file ARG", "schedule ARG --body x",
			} {
				args := strings.Fields(line)
				for i := range args {
					args[i] = strings.Replace(args[i], "ARG", prefix+password+"@sim", 1)
				}
				p := cli.startCommand(args...)
				<-p.code
				assert.NotContains(t, p.stdout.String()+p.stderr.String(), "s3cret", args)
			}
		}
	}
}

func TestOverflowingTimesAreRejected(t *testing.T) {
	cli := newCLIRunner(t, "amqp://sim/").withFailingDialer()
	for _, delay := range []string{"106752d", "30501w", "9223372036854775807ns", "18446744073709551617ns", "15000w15000w15000w", "-99999999999w"} {
		assert.Contains(t, cli.requireFailure(exitUsage, "schedule", "--body", "x", "--after", delay), "10 years")
		assert.Contains(t, cli.requireFailure(exitUsage, "doctor", "--timeout", delay), "10 years")
		assert.Contains(t, cli.withStdin(`{"after":"`+delay+`"}`).requireFailure(exitUsage, "schedule"), "10 years")
	}
	for _, at := range []string{"2263-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "292277026596-12-04T15:30:07Z", "9223372036854775807"} {
		cli.requireFailure(exitUsage, "schedule", "--body", "x", "--at", at)
		cli.withStdin(`{"at":"`+at+`"}`).requireFailure(exitUsage, "schedule")
		cli.withStdin(`{"due":"`+at+`"}`).requireFailure(exitUsage, "schedule")
	}
}

func TestSampleURLIsNotMasked(t *testing.T) {
	assert.NotContains(t, newCLIRunner(t, "").requireFailure(exitUsage, "stats"), "xxxxx")
}

func TestBrokerCommandsRejectMemoryURL(t *testing.T) {
	for _, url := range []string{"", "memory://?queue=q"} {
		for _, line := range []string{
			"schedule", "schedule --body x", "receive", "cancel k", "stats", "get k", "list", "reschedule k --now",
			"dead list", "dead redrive --all", "dead purge --all", "provision", "destroy", "doctor",
		} {
			assert.Contains(t, newCLIRunner(t, url).requireFailure(exitUsage, strings.Fields(line)...), "is lost when this process exits", line)
		}
	}
}

func TestHelpAndCompletion(t *testing.T) {
	cli := newCLIRunner(t, "amqp://user:s3cret@sim/")
	assert.Contains(t, cli.requireSuccess(), "Available Commands")
	assert.Contains(t, cli.requireSuccess("dead"), "redrive")
	assert.Contains(t, cli.requireSuccess("completion", "bash"), "__start_delayq")
	assert.Contains(t, cli.requireSuccess("__complete", "dead", "r"), "redrive")
}

func TestUnreachableBroker(t *testing.T) {
	cli := newCLIRunner(t, "amqp://user:s3cret@sim/").withFailingDialer()
	for _, command := range []string{"stats", "provision", "destroy", "doctor"} {
		assert.Contains(t, cli.requireFailure(exitFailed, command), "connection refused", command)
	}
}
