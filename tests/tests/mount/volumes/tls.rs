//! NBD over TCP, on a port of the loopback address that the kernel chooses.

use std::fs;

use cenote_tests::rig::{Rig, Shape, complete, noise};

/// A folder for each party, with the file names that qemu and libnbd look for.
const CERTIFICATES: &str = r#"
    new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "$@"; }
    issue() {
        mkdir $1; cp ours.pem $1/ca-cert.pem
        new -subj /CN=$1 -CA $2.pem -CAkey $2.key -out $1/$3-cert.pem -keyout $1/$3-key.pem \
            -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=$4
    }
    for authority in ours theirs; do
        # Both have one name, or a client would see that its certificate is unwanted.
        new -subj /CN=authority -out $authority.pem -keyout $authority.key
    done
    issue server ours server IP:127.0.0.1
    issue gpu1 ours client DNS:gpu1.example.com
    issue gpu2 ours client DNS:gpu2.example.com
    issue revoked ours client DNS:gpu1.example.com
    issue forged theirs client DNS:gpu1.example.com
    mkdir anonymous; cp ours.pem anonymous/ca-cert.pem

    touch index; echo 01 > serial
    printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=serial\ndefault_md=sha256\n' > ca.cnf
    authority="openssl ca -config ca.cnf -cert ours.pem -keyfile ours.key"
    $authority -revoke revoked/client-cert.pem
    $authority -gencrl -crldays 2 -out crl.pem
"#;

/// qemu's description of the export at `uri`, as `party` sees it.
fn as_party(party: &str, uri: &str) -> String {
    let (port, export) = uri.rsplit_once(':').unwrap().1.split_once('/').unwrap();
    format!(
        "--object tls-creds-x509,id=tls,endpoint=client,dir={party} --image-opts \
         driver=nbd,host=127.0.0.1,port={port},export={export},tls-creds=tls"
    )
}

#[test]
fn only_a_client_with_the_right_certificate_and_name_gets_in() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    rig.shell(CERTIFICATES);
    rig.run("create -V 8M tank/named");
    rig.run("create -V 8M tank/shared");
    let serve =
        |address: &str, rest: &str| format!("serve nbd --listen {address} --tls-dir server {rest}");
    let named = rig.run(&serve("127.0.0.1:0", "--allow gpu1.example.com tank/named"));
    let address = named.split('/').nth(2).unwrap();
    let shared = rig.run(&serve(address, "tank/shared"));
    assert_eq!(shared, format!("nbds://{address}/tank/shared"));

    let is_admitted = |party: &str, uri: &str| {
        let words = format!("info {}", as_party(party, uri));
        complete(rig.program("qemu-img").args(words.split(' '))).status.success()
    };
    let admitted = |uri| {
        let parties = ["gpu1", "gpu2", "revoked", "forged", "anonymous"];
        parties.into_iter().filter(|party| is_admitted(party, uri)).collect::<Vec<_>>()
    };
    assert_eq!(admitted(&shared), ["gpu1", "gpu2", "revoked"]);
    fs::copy(rig.path("crl.pem"), rig.path("server/ca-crl.pem")).unwrap();
    rig.run(&serve(address, "tank/shared"));
    assert_eq!(admitted(&shared), ["gpu1", "gpu2"]);
    assert_eq!(admitted(&named), ["gpu1"]);
    let plain = rig.shell(&format!("! qemu-img info {} 2>&1", shared.replace("nbds", "nbd")));
    assert!(plain.contains("TLS"), "{plain}");

    fs::write(rig.path("image.raw"), noise(1, 8 << 20)).unwrap();
    let target = as_party("gpu1", &named);
    let writing = target.replace("--image-opts", "--target-image-opts");
    let (object, image) = writing.rsplit_once(' ').unwrap();
    rig.shell(&format!("qemu-img convert -n -W -f raw {object} image.raw {image}"));
    rig.shell(&format!("qemu-img convert -W {target} back.raw; cmp image.raw back.raw"));

    let mixed = rig.fail(&format!("serve nbd --listen {address} --insecure tank/named"));
    assert!(mixed.contains("other settings"), "{mixed}");
    rig.finish();
}

#[test]
fn tcp_without_tls_must_be_asked_for() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    rig.run("create -V 8M tank/vol");
    let refused = rig.output("serve nbd --listen 127.0.0.1:0 tank/vol");
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--insecure"));
    let missing = rig.fail("serve nbd --listen 127.0.0.1:0 --tls-dir nowhere tank/vol");
    assert!(missing.contains("nowhere/ca-cert.pem"), "{missing}");
    assert_eq!(rig.run("serve -H"), "");

    let uri = rig.run("serve nbd --listen 127.0.0.1:0 --insecure tank/vol");
    rig.shell(&format!("qemu-io -f raw -c 'write -P 7 9 3M' -c 'read -P 7 9 3M' {uri}"));
    assert!(rig.run("serve -H").contains(&uri));
    rig.finish();
}
