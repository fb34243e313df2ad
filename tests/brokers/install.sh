#!/usr/bin/env bash
# Installs the named brokers, the S3 server `seaweedfs`, Firefox's `geckodriver`, or `all`, into .brokers/. What is there already is left alone.
set -euo pipefail
mkdir -p "$(dirname "$0")/../../.brokers"
# The real path, because conda and venv write it into what they install.
cd -P "$(dirname "$0")/../../.brokers"
export PATH="$PATH:/usr/sbin"

ALL=(mosquitto mosquitto-2.0.20 rabbitmq nats aedes amqtt seaweedfs geckodriver)

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || fail "$name needs $1, which is not installed: $2"
}

apt_get() {
    $([ "$(id -u)" = 0 ] || echo sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

from_conda() {
    need micromamba "install it, or name only the brokers that are not from conda-forge"
    micromamba create -q -y -p "$PWD/$name" --override-channels -c conda-forge "$1"
}

install() {
    case $name in
    mosquitto-2.0.20) from_conda mosquitto=2.0.20 ;;
    rabbitmq) from_conda rabbitmq-server=4.2 ;;
    seaweedfs) from_conda seaweedfs=4 ;;
    geckodriver) from_conda geckodriver ;;
    nats)
        need apt-get "the package is Debian's"
        # Only unpacked: installing it would start a service that listens on every interface.
        mkdir nats
        (cd nats && { apt-get -qq download nats-server || { apt_get update && apt-get -qq download nats-server; }; })
        dpkg-deb -x nats/*.deb nats
        rm nats/*.deb
        ;;
    aedes)
        need npm "install Node.js 20 or later"
        npm install --prefix aedes --silent --no-package-lock --no-audit --no-fund --ignore-scripts aedes@1.2
        ;;
    amqtt)
        "${PYTHON:-python3}" -m venv amqtt
        amqtt/bin/pip install -q --disable-pip-version-check 'amqtt==0.12.*'
        ;;
    esac
}

[ $# -gt 0 ] || fail "name some of ${ALL[*]}, or all"
[ "$*" != all ] || set -- "${ALL[@]}"
for name; do
    [[ " ${ALL[*]} " == *" $name "* ]] || fail "$name is none of ${ALL[*]}"
    if [ "$name" = mosquitto ]; then
        # The system's own, which the other tests use too.
        if ! command -v mosquitto >/dev/null || ! command -v mosquitto_sub >/dev/null; then
            need apt-get "install Mosquitto and its clients with your package manager"
            apt_get update
            apt_get install -y mosquitto mosquitto-clients
        fi
    elif [ ! -e "$name/installed" ]; then
        echo "Installing $name"
        # An interrupted attempt may have left half of it.
        rm -rf "$name"
        install
        touch "$name/installed"
    fi
done
