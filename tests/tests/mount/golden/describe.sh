# Prints all that `tank/data` and its descendants hold, as ordinary programs see it. Saved pools are
# compared with what this printed when they were written, so its output must never change.

export LC_ALL=C TZ=UTC
mkdir -p view
for name in $(cenote list -Hr -t filesystem,volume,snapshot -o name tank/data | sort); do
    echo "== $name $(cenote get -Hp -o value origin "$name")"
    [[ $name != *@* ]] || cenote get -Hp -o property,value guid,creation "$name"
    cenote get -Hp -o property,value org.example:note "$name"
    if [[ $name == tank/data/disk* ]]; then
        cenote serve nbd --socket nbd.sock "$name" >/dev/null
        nbdcopy 'nbd+unix:///?socket=nbd.sock' - | b3sum
        cenote unserve "$name"
        continue
    fi
    cenote fingerprint "$name" | cut -c-64
    cenote mount "$name" view
    (
        cd view
        find . -printf '%p %i %y %m %U:%G %n %s %T@ %C@ %l\n' | sort
        find . -type c -exec stat -c '%n %t:%T' {} +
        find . -type f -print0 | sort -z | xargs -0 cksum
        find . -print0 | sort -z | xargs -0 getfattr --absolute-names -hd -m - -e hex
    ) | cat -v
    cenote unmount "$PWD/view"
done
