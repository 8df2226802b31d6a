package topology

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// Cause is a kind of failure that a reply code alone does not identify.
type Cause int

// The causes that ClassifyError recognises.
const (
	CauseOther Cause = iota
	CauseMissingObject
	CauseInequivalentArgument
	CauseConsumerTimeout
	CauseMissingPlugin
	CauseQueueLimit
	CauseConnectionLimit
	CauseLostStream
	CauseDisabledFeatureFlag
	CauseMissingCertificate
	CauseUserIDMismatch
	CauseUnparsableFrame
	CauseStreamReplicaDown
)

// causeTexts holds the text by which the broker, or the TLS library, reports each cause.
var causeTexts = []struct {
	cause Cause
	text  string
}{
	{CauseUserIDMismatch, "PRECONDITION_FAILED - user_id property"},
	{CauseUnparsableFrame, amqp.ErrSyntax.Reason},
	{CauseMissingObject, "NOT_FOUND - no "},
	{CauseInequivalentArgument, "inequivalent arg"},
	{CauseMissingPlugin, "exchange type 'x-delayed-message'"},
	{CauseQueueLimit, "queue limit"},
	{CauseConnectionLimit, "connection limit"},
	{CauseLostStream, "RESOURCE_ERROR - Stream not found"},
	{CauseDisabledFeatureFlag, "feature flag"},
	{CauseMissingCertificate, "certificate required"},
	{CauseStreamReplicaDown, "does not have a running replica"},
	{CauseStreamReplicaDown, "failed consuming from stream"},
	{CauseConsumerTimeout, "timed out"},
}

// ClassifyError is the one function that reads the text of an error.
func ClassifyError(err error) Cause {
	if _, unroutable := errors.AsType[*UnroutableError](err); unroutable {
		return CauseMissingObject
	}
	for _, c := range causeTexts {
		if err != nil && strings.Contains(err.Error(), c.text) {
			return c.cause
		}
	}
	return CauseOther
}

// UnroutableError is a publish that the broker returned, because its queue or binding was deleted.
type UnroutableError struct{ Exchange string }

// Error names the exchange.
func (e *UnroutableError) Error() string {
	return fmt.Sprintf("no queue is bound to exchange %q", e.Exchange)
}

// RemediationError is an error with the action that fixes it.
type RemediationError struct {
	Cause error
	Fix   string
}

// Error returns the cause and the fix.
func (e *RemediationError) Error() string { return e.Cause.Error() + "; fix: " + e.Fix }

// Unwrap returns the cause.
func (e *RemediationError) Unwrap() error { return e.Cause }

// IsPermanentError reports whether a retry cannot fix err.
func (s *QueueSpec) IsPermanentError(err error) bool {
	cause := ClassifyError(err)
	switch {
	case errors.Is(err, amqp.ErrChannelMax), IsStreamUnsupported(err):
		return true
	case cause == CauseMissingObject:
		return s.Config.Provisioned
	case errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrVhost):
		return false // a node that is starting returns these too
	}
	return transport.HasCode(err, amqp.AccessRefused, amqp.PreconditionFailed) && cause != CauseConsumerTimeout && cause != CauseStreamReplicaDown
}

// IsStreamUnsupported reports whether the broker has refused to declare a stream.
func IsStreamUnsupported(err error) bool {
	_, declaring := errors.AsType[*transport.StreamError](err)
	return declaring && (transport.HasCode(err, amqp.PreconditionFailed, amqp.NotImplemented, amqp.NotAllowed) ||
		ClassifyError(err) == CauseDisabledFeatureFlag)
}

// IsBrokerWithoutStreams reports whether the broker refuses every stream, and not only this one.
func IsBrokerWithoutStreams(err error) bool {
	cause := ClassifyError(err)
	return IsStreamUnsupported(err) && cause != CauseQueueLimit && cause != CauseInequivalentArgument
}

// IsStreamUnavailable reports whether the broker has refused to read a stream, as opposed to a lost connection.
func IsStreamUnavailable(err error) bool {
	return transport.HasCode(err, amqp.NotFound, amqp.AccessRefused, amqp.PreconditionFailed, amqp.InternalError)
}

// SuggestsLostStream matches the errors with which the broker closes a connection
// that publishes to a lost stream (506) or reads from one (541).
func SuggestsLostStream(err error) bool {
	return transport.HasCode(err, amqp.ResourceError, amqp.InternalError)
}

// AddRemediation wraps err in a *RemediationError, if a fix is known and err has none.
func (s *QueueSpec) AddRemediation(err error) error {
	if _, hasFix := errors.AsType[*RemediationError](err); hasFix || err == nil {
		return err
	}
	if fix := s.getFix(err); fix != "" {
		return &RemediationError{Cause: err, Fix: fix}
	}
	return err
}

func (s *QueueSpec) getFix(err error) string {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch cause := ClassifyError(err); {
	case errors.Is(err, amqp.ErrChannelMax):
		return fmt.Sprintf("raise channel_max, in the URL and on the broker, to at least %d", transport.MinChannels)
	case cause == CauseQueueLimit:
		return "raise the queue limit (max-queues of the vhost), or use fewer distinct delays and list them in fixed="
	case cause == CauseConnectionLimit:
		return "raise the connection limit (max-connections of the vhost or user), or open fewer handles"
	case cause == CauseMissingPlugin:
		return "enable the rabbitmq_delayed_message_exchange plugin, or use an amqp:// URL, which needs no plugin"
	case errors.Is(err, amqp.ErrCredentials):
		return "check the user name and password in the URL, and any client certificate"
	case errors.Is(err, amqp.ErrSASL):
		return "check auth_mechanism in the URL against the broker's auth_mechanisms"
	case IsStreamUnsupported(err) && cause != CauseInequivalentArgument:
		return "this broker has no streams, which keys need: enable its stream_queue feature flag, or schedule messages without keys"
	case errors.Is(err, amqp.ErrVhost), transport.HasCode(err, amqp.NotAllowed):
		return fmt.Sprintf("create the vhost %q (rabbitmqctl add_vhost) and give the user access to it (rabbitmqctl set_permissions)", s.Vhost)
	case badCertificate:
		return "name the broker's CA with cacertfile=, and the name on its certificate with server_name_indication="
	case cause == CauseMissingCertificate:
		return "give the client's certificate with certfile= and keyfile="
	case transport.HasCode(err, amqp.AccessRefused):
		return "grant the user that permission on ^" + NamePrefix + `\.; or, for configure, run "delayq provision" and add declare=false to the URL`
	case cause == CauseLostStream:
		return "the broker has lost that stream: a handle that has the configure permission on it recreates it"
	case cause == CauseInequivalentArgument:
		return "an object of that name exists with other settings: delete it, or choose another queue= name"
	case s.Config.Provisioned && (cause == CauseMissingObject || transport.HasCode(err, amqp.NotFound)):
		return `declare=false needs the topology to exist: run "delayq provision" with this URL`
	}
	return ""
}
