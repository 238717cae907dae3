# shellcheck shell=bash
# Sourced by the other scripts: installs packages and builds.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Debian's Python modules belong to Debian's interpreter, which may not be first on the path.
[[ -f /etc/debian_version ]] && PYTHON=${PYTHON:-/usr/bin/python3}
PYTHON=${PYTHON:-python3}
PATH=$PATH:/usr/sbin

# Group, Debian package, and a command that succeeds once it is installed.
packages() {
    cat <<'END'
build    gcc                     command -v cc
build    libc6-dev               has_header stdio.h
build    meson                   command -v meson
build    ninja-build             command -v ninja
build    pkgconf                 command -v pkg-config
build    libuv1-dev              pkg-config libuv
build    libhiredis-dev          pkg-config hiredis
build    zlib1g-dev              pkg-config zlib
build    libinih-dev             pkg-config inih
build    libssl-dev              pkg-config openssl
build    libxxhash-dev           pkg-config libxxhash
build    libjansson-dev          pkg-config jansson
build    liblzf-dev              pkg-config liblzf
build    libutf8proc-dev         pkg-config libutf8proc
build    libcurl4-openssl-dev    pkg-config libcurl
build    libmicrohttpd-dev       pkg-config libmicrohttpd
build    libsystemd-dev          pkg-config libsystemd
build    libncurses-dev          pkg-config ncursesw
build    uthash-dev              has_header uthash.h
run      python3                 has_module ssl
run      util-linux              command -v setpriv
run      redis-server            command -v redis-server
run      redis-tools             command -v redis-benchmark
test     libcmocka-dev           pkg-config cmocka
test     libnss-wrapper          pkg-config nss_wrapper
test     iproute2                command -v ip
test     tmux                    command -v tmux
test     openssl                 command -v openssl
test     python3-pytest          has_module pytest
test     python3-pytest-timeout  has_module pytest_timeout
test     python3-pytest-xdist    has_module xdist
test     python3-redis           has_module redis
lint     git                     command -v git
lint     clang-format            command -v clang-format
lint     clang-tidy              command -v clang-tidy
lint     flake8                  command -v flake8
lint     mypy                    command -v mypy
lint     shellcheck              command -v shellcheck
lint     lua-check               command -v luacheck
node     npm                     command -v npm
apps     python3-celery          has_module celery
apps     python3-django-redis    has_module django_redis
apps     ruby-activesupport      ruby -ractive_support -e0
apps     ruby-redis              ruby -rredis -e0
clients  php-cli                 command -v php
clients  php-redis               php --ri redis
clients  ruby-sidekiq            command -v sidekiq
ops      chromium                command -v chromium
ops      chromium-driver         command -v chromedriver
ops      python3-selenium        has_module selenium
ops      prometheus              command -v promtool
ops      prometheus-redis-exporter command -v prometheus-redis-exporter
ops      dpkg-dev                command -v dpkg-buildpackage
ops      man-db                  command -v man
ops      systemd                 command -v systemd-analyze
ops      git                     command -v git
deb      dpkg-dev                command -v dpkg-buildpackage
fuzz     clang                   command -v clang
fuzz     libclang-rt-dev         has_libfuzzer
suite    tcl                     command -v tclsh
suite    dpkg-dev                command -v dpkg-source
bench    haproxy                 command -v haproxy
bench    nutcracker              command -v nutcracker
bench    openssl                 command -v openssl
END
}

has_header() { cc -E -include "$1" -x c /dev/null; }
has_libfuzzer() { compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.fuzzer*"; }
has_module() { "$PYTHON" -c "import $1"; }

# Usage: need GROUP...
need() {
    local group package probe missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    while read -r group package probe; do
        [[ " $* " != *" $group "* ]] || $probe </dev/null &>/dev/null || missing+=("$package")
    done < <(packages)
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    if ! command -v apt-get >/dev/null || ! command -v "${apt[0]}" >/dev/null; then
        echo "Install these, then run $0 again (the names are Debian's): ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}"
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Usage: [goal=TARGET] build DIRECTORY [MESON OPTION...]
build() {
    if [[ ! -f $1/build.ninja ]]; then
        meson setup "$@" | sed -n '/ERROR\|WARNING/p'
    else
        # Meson looks for optional packages only when it configures, and one may have come since.
        { (($# == 1)) || meson configure "$@"; } &&
            meson setup --reconfigure "$1" | sed -n '/ERROR\|WARNING/p'
    fi && ninja --quiet -C "$1" "${goal:-all}"
}
