//! Kernel clients, in an emulated machine whose kernel has the drivers. `tests/guest/job` is what
//! runs there, and `scripts/install-guest` fetches the machine.

use std::fs::{self, File};

use cenote_tests::rig::{Rig, binary, complete, target_dir};

const DISKS: usize = 4;
const DISK_BYTES: u64 = 256 << 20;
const STAGES: [&str; 7] =
    ["missing drivers", "main job", "nbd", "ublk", "nvme over tcp", "nvme over rdma", "the end"];

#[test]
fn a_kernel_with_the_drivers_uses_pools_and_volumes() {
    let (rig, guest) = (Rig::default(), target_dir().join("guest"));
    assert!(guest.join("initramfs").exists(), "run `scripts/install-guest {}`", guest.display());
    fs::create_dir(rig.path("share")).unwrap();
    fs::copy(binary(), rig.path("share/cenote")).unwrap();
    fs::write(rig.path("share/job"), include_str!("../../../guest/job")).unwrap();

    let mut qemu = rig.program(guest.join("usr/bin/qemu-system-x86_64"));
    qemu.env("QEMU_MODULE_DIR", guest.join("usr/lib/x86_64-linux-gnu/qemu"));
    let machine = "-accel tcg -cpu max -smp 2 -m 1536 -nic none -nodefaults -display none \
        -no-reboot -serial stdio";
    qemu.args(machine.split_whitespace()).args(["-append", "console=ttyS0 quiet panic=-1"]);
    for (flag, path) in [
        ("-L", "usr/share/qemu"),
        ("-L", "usr/share/seabios"),
        ("-kernel", "vmlinuz"),
        ("-initrd", "initramfs"),
    ] {
        qemu.arg(flag).arg(guest.join(path));
    }
    for (tag, path) in [("usr", "/usr"), ("share", "share")] {
        let share = "security_model=none,readonly=on,multidevs=remap";
        qemu.args(["-virtfs", &format!("local,path={path},mount_tag={tag},{share}")]);
    }
    for index in 0..DISKS {
        File::create(rig.image(index)).unwrap().set_len(DISK_BYTES).unwrap();
        let drive = format!("file=devices/{index}.img,format=raw,if=none,cache=unsafe,id=d{index}");
        qemu.args(["-drive", &drive, "-device", &format!("nvme,drive=d{index},serial=d{index}")]);
    }

    // QEMU's exit status says nothing of the job.
    let output = complete(&mut qemu);
    let console = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{console}");
    let passed =
        console.lines().filter_map(|line| line.split_once("PASSED ")?.1.split(" at ").next());
    assert_eq!(passed.collect::<Vec<_>>(), STAGES);
    rig.check();
}
