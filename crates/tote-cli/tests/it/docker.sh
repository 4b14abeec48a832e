# A stand-in for Docker. A container is a folder in ~/../containers, whose home begins as ~/../images/IMAGE.
all=$HOME/../containers
inside() {
    home=$(cd "$all/$1/home" && pwd) || exit
    shift
    cd "$home" && exec env -i HOME="$home" PATH="$(cat ../path)" SHELL=/bin/sh DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nowhere "$@"
}

case $1 in
run)
    name=$4 labels=
    while [ "$1" != -- ]; do
        case $1 in --label=*) labels="$labels ${1#--label=} " ;; esac
        shift
    done
    image=$HOME/../images/$2
    [ -d "$image" ] || { echo "pull access denied for $2" >&2 && exit 125; }
    mkdir -p "$all/$name" && cp -R "$image/." "$all/$name"
    echo "$labels" >"$all/$name/labels"
    shift 2
    (inside "$name" sh "$@") </dev/null >/dev/null 2>&1 &
    echo $! >"$all/$name/pid"
    ;;
exec)
    shift 2
    inside "$@"
    ;;
ps)
    for labels in "$all"/*/labels; do
        if grep -qs " ${3#--filter=label=} " "$labels"; then basename "$(dirname "$labels")"; fi
    done
    ;;
rm)
    kill -KILL "$(cat "$all/$4/pid")"
    (inside "$4" .local/bin/tote daemon stop) >/dev/null 2>&1
    rm -rf "${all:?}/$4"
    ;;
esac
