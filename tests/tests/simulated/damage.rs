//! Devices that return the wrong bytes, and the repair of what they hold.

use cenote_engine::{Damage, PoolError};
use cenote_pool::SECTOR_BYTES;
use cenote_pool::format::label::FIXED_SECTORS;
use cenote_tests::sim::Rot;
use cenote_tests::simulation::{Area, Headers};

use crate::bench::*;

fn sample(file: u64) -> Vec<u8> {
    noise(file, [100, 4 * KIB, 9 * KIB, 70 * KIB][file as usize % 4])
}

#[test]
fn a_scrub_repairs_rotten_disks_so_that_others_can_be_lost() {
    for shape @ (_, parity) in REDUNDANT {
        let mut bench = Bench::new(0, shape);
        for file in 0..60 {
            bench.files.put(&file.to_string(), &sample(file)).unwrap();
        }
        // Deleted neighbours leave dead sectors that still feed their rows' parity.
        bench.engine.commit().unwrap();
        (0..60).step_by(3).for_each(|file| bench.files.delete(&file.to_string()).unwrap());
        bench.engine.export().unwrap();
        for disk in 0..parity {
            // A disk is recognised by the label and roots at either end.
            let spared_bytes = FIXED_SECTORS * SECTOR_BYTES as u64;
            let rest = bench.disks.written(disk).into_iter().filter(|&at| at >= spared_bytes);
            assert!(bench.disks.rot(disk, rest, [Rot::Garbage, Rot::Unreadable][disk % 2]) > 50);
        }
        assert!(bench.check().repairable_sectors > 0);
        bench.crash();
        assert_eq!(bench.scrub(), 0);
        assert_eq!(bench.check().repairable_sectors, 0);
        for (disk, member) in bench.members().iter().enumerate() {
            assert_eq!(
                member.checksum_errors + member.read_errors > 0,
                disk < parity,
                "{member:?}"
            );
        }

        (shape.0..shape.0 + parity).for_each(|disk| bench.disks.unplug(disk));
        bench.crash();
        for file in (0..60).filter(|file| file % 3 != 0) {
            assert!(bench.files.get(&file.to_string()).unwrap() == sample(file));
        }
    }
}

#[test]
fn a_stale_sector_that_ends_in_its_own_crc32c_is_caught() {
    let sealed = |seed| {
        let mut sector = [0; SECTOR_BYTES];
        let (body, sum) = sector.split_at_mut(SECTOR_BYTES - 4);
        body.copy_from_slice(&noise(seed, body.len()));
        sum.copy_from_slice(&crc32c::crc32c(body).to_le_bytes());
        sector
    };
    let (stale, current) = (sealed(1), sealed(2));
    assert_eq!(crc32c::crc32c(&stale), crc32c::crc32c(&current));
    for shape in [PLAIN, MIRROR, (2, 1)] {
        let mut bench = Bench::new(0, shape);
        let id = bench.files.put("image", &[&current[..], &noise(3, 12 * KIB)].concat()).unwrap();
        bench.engine.export().unwrap();
        let (disk, offset) = bench.locate(&current)[0];
        bench.disks.set_sector(disk, offset, stale);
        bench = bench.import(bench.disks.reopen()).unwrap();
        let found = bench.files.read(id, 0, SECTOR_BYTES).map(|bytes| *bytes == current);
        assert_eq!(found, if shape == PLAIN { Err(DAMAGED) } else { Ok(true) });
        bench.scrub();
        assert!(bench.members()[disk].checksum_errors > 0);
    }
}

/// Two files share a row whose parity could restore either, but not both. If a scrub of the
/// healthy neighbour rewrote that parity from what the disks hold, it would restore neither.
#[test]
fn repair_never_launders_damage() {
    let content = |file: u64| noise(file, SECTOR_BYTES);
    let base = Bench::new(0, (4, 1));
    (0..16).for_each(|file| _ = base.files.put(&file.to_string(), &content(file)).unwrap());
    base.engine.export().unwrap();
    let places: Vec<_> = (0..16).map(|file| base.locate(&content(file))[0]).collect();
    let pairs = (0..16).flat_map(|first| (0..first).map(move |second| [first, second]));
    let neighbours: Vec<_> = pairs.filter(|&[a, b]| places[a].1 == places[b].1).collect();
    assert!(!neighbours.is_empty());
    for pair in neighbours {
        let bench = base.import(base.disks.fork()).unwrap();
        for (disk, offset) in pair.map(|file| places[file]) {
            assert_eq!(bench.disks.rot(disk, [offset], Rot::FlipBit), 1);
        }
        assert_eq!(bench.scrub(), 2);
        let named = |file| Damage { dataset: "tank".into(), path: Some(format!("/{file}").into()) };
        let damage = bench.engine.damage();
        assert!(damage.len() == 2 && pair.iter().all(|file| damage.contains(&named(file))));
        for file in 0..16 {
            let expected =
                if pair.contains(&file) { Err(DAMAGED) } else { Ok(content(file as u64)) };
            assert!(bench.files.get(&file.to_string()) == expected);
        }

        let (disk, offset) = places[pair[0]];
        bench.disks.set_sector(disk, offset, base.disks.sector(disk, offset));
        assert!(bench.files.get(&pair[1].to_string()) == Ok(content(pair[1] as u64)));
        assert_eq!(bench.scrub(), 0);
        assert_eq!(bench.check().repairable_sectors, 0);
    }
}

#[test]
fn a_scrub_renews_unreadable_log_sectors_so_that_the_other_disk_can_go() {
    let mut bench = Bench::new(0, MIRROR);
    bench.files.put("logged", b"once").unwrap();
    bench.files.sync().unwrap();
    // A new session starts the ring again, at the sector that the entry above was in.
    bench.crash();
    let (headers, written) = (Headers::read(&bench.disks, 2), bench.disks.written(1));
    let log = written.into_iter().filter(|&at| headers.area(1, at) == Area::Log);
    assert!(bench.disks.rot(1, log, Rot::Unreadable) > 0);
    let import_alone = || {
        let disks = bench.disks.fork();
        disks.unplug(0);
        bench.import(disks.reopen()).map(|alone| alone.files.get("logged").unwrap())
    };
    assert_eq!(import_alone(), Err(PoolError::LogDamaged.into()));
    assert_eq!(bench.scrub(), 0);
    assert_eq!(import_alone().unwrap(), b"once");
}
