# Shared by the scripts in this directory and .ci/run, which source it from the project's root.

modules=(. integration bench)
tools_directory="${XDG_CACHE_HOME:-$HOME/.cache}/delayq"

log_message() { printf '==> %s\n' "$*" >&2; }
exit_with_error() { log_message "$@"; exit 1; }
has_command() { command -v "$1" >/dev/null; }

run_as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_system_package NAME installs a package with apt-get or dnf, and fails if there is neither.
install_system_package() {
	if has_command apt-get; then
		log_message "installing $1 with apt-get"
		run_as_root apt-get update -qq &&
			run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
	else
		has_command dnf && log_message "installing $1 with dnf" && run_as_root dnf install -y "$1"
	fi
}

# has_node reports whether npm and the Node.js release that package.json requires are on PATH.
has_node() { has_command npm && node -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)'; }

# install_node_packages installs the packages in package-lock.json, unless it has not changed since they were installed.
install_node_packages() {
	local installed_lock=node_modules/.installed-package-lock.json
	if ! cmp -s package-lock.json "$installed_lock"; then
		log_message "installing the packages in package-lock.json with npm"
		npm ci --ignore-scripts
		cp package-lock.json "$installed_lock"
	fi
}

# install_conda_package PACKAGE VERSION installs PACKAGE in the user's cache if it is absent, and prints its bin directory.
install_conda_package() {
	local prefix="$tools_directory/$1-$2"
	if [[ ! -e $prefix/.complete ]]; then
		log_message "installing $1 $2 from conda-forge into $prefix"
		rm -rf "$prefix"
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$1=$2" >&2 || return
		touch "$prefix/.complete"
	fi
	echo "$prefix/bin"
}

# install_conda_broker installs the reference RabbitMQ release and prints the path of its rabbitmq-server.
install_conda_broker() {
	local bin
	bin=$(install_conda_package rabbitmq-server 4.2.5) && echo "$bin/rabbitmq-server"
}

# list_packages MODULE with_nodes|without_nodes prints the packages whose tests do or do not start RabbitMQ nodes.
list_packages() {
	go -C "$1" list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... |
		awk -v selection="$2" '(/internal\/testnode/ ? "with_nodes" : "without_nodes") == selection { print $1 }'
}
