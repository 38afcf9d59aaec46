# Fills a new pool, `tank`, with one of everything that the format stores, and sends it. The caller
# defines `rearrange`, which must move the segments written so far.

fill() {
    mkdir -p "$1"/{many,empty,deep/er/still}
    for number in {1..400}; do echo "sample $number" >"$1/many/$number"; done
    seq -f '%0200.0f' 1 6000 >"$1/records"
    echo golden | b3sum --raw --length 40000 >"$1/noise"
    head -c 8192 "$1/noise" >"$1/deep/er/still/small"
    printf middle | dd of="$1/sparse" bs=1M seek=5 status=none
    truncate -s 9M "$1/sparse"
    : >"$1/"$'odd \xff\n name'
    ln "$1/noise" "$1/deep/second name"
    ln -s ../records "$1/deep/link"
    mkfifo "$1/pipe"
    mknod "$1/device" c 1 3
    chown 1234:5678 "$1/noise"
    chmod 4751 "$1/noise"
    setfattr -n user.origin -v golden "$1/noise"
    setfacl -m u:1234:rx,d:g:5678:r "$1/deep"
    touch -d '1969-07-20 20:17:40.123456789 UTC' "$1/records"
}

write_volume() {
    cenote serve nbd --socket nbd.sock tank/data/disk
    qemu-io -f raw -c "write -P $1 $2 50000" -c flush 'nbd+unix:///?socket=nbd.sock'
    cenote unserve tank/data/disk
}

mkdir data packed plain branch
cenote create -o org.example:note='kept as text' -o quota=1G tank/data
cenote create -o compression=zstd-7 -o recordsize=16K tank/data/packed
cenote create -o compression=off tank/data/plain
cenote create -sV 4M tank/data/disk
cenote mount tank/data data
cenote mount tank/data/packed packed
cenote mount tank/data/plain plain
fill data
seq 1 8000 | tee packed/text >plain/text
write_volume 7 1000
cenote snapshot -r tank/data@v1

rm data/many/*7
echo changed | dd of=data/records bs=1 seek=300000 conv=notrunc status=none
cenote snapshot -r tank/data@v2
rearrange

cp data/records data/cloned
mv data/many/1 data/deep/moved
truncate -s 10000 plain/text
echo after the move | b3sum --raw --length 30000 >plain/noise
write_volume 9 3000000
cenote clone tank/data@v1 tank/data/branch
cenote mount tank/data/branch branch
rm -r branch/many
echo branched >>branch/records
cenote snapshot -r tank/data@v3
cenote hold keep tank/data@v1
cenote bookmark tank/data@v2 'tank/data#mark'
for folder in data packed plain branch; do cenote unmount "$PWD/$folder"; done
cenote pool scrub -w tank

cenote send -R tank/data@v2 >full.stream
cenote send -R -c -I @v2 tank/data@v3 >incremental.stream
