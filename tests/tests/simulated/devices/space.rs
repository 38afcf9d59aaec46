//! How much of its devices a pool can use, with the limits of a real one.

use cenote_engine::Limits;

use crate::bench::{Bench, KIB, MIB, MIRROR, NO_SPACE, TopFiles, noise};

const GIB: u64 = 1 << 30;

#[test]
fn two_copies_on_devices_of_mixed_sizes_offer_nine_tenths_of_what_is_possible() {
    let available = |bench: &Bench| bench.files.usage().available_bytes;
    let offered =
        available(&Bench::of_sizes(MIRROR, &[GIB, GIB, 2 * GIB, 4 * GIB], Limits::default()));
    println!("{offered} bytes are offered");
    assert!(offered >= 4 * GIB / 10 * 9);

    // What is offered can be written, as devices in the same proportions show.
    let sizes = [1, 1, 2, 4].map(|share| share * 4 * MIB as u64);
    let bench = Bench::of_sizes(MIRROR, &sizes, crate::bench::small_limits());
    let offered = available(&bench) as usize;
    assert!(offered > 13 * MIB);
    let (id, piece) = (bench.files.make("all").unwrap(), noise(1, 128 * KIB));
    (0..offered / piece.len())
        .for_each(|at| bench.files.store(id, at * piece.len(), &piece).unwrap());
    bench.engine.sync().unwrap();
    (0..4).for_each(|disk| bench.assert_survives(&[disk]));
}

#[test]
fn the_space_of_every_other_small_file_on_a_full_pool_can_be_written_again() {
    let mut bench = Bench::of_sizes((4, 2), &[64 * MIB as u64; 6], Limits::default());
    let content = |number: usize| noise(number as u64, 8 * KIB);
    let fill = |bench: &Bench, first: usize| {
        let refusal = |number: usize| {
            Some((number, bench.files.put(&number.to_string(), &content(number)).err()?))
        };
        let (end, error) = (first..).find_map(refusal).unwrap();
        assert_eq!(error, NO_SPACE);
        end
    };
    let full = fill(&bench, 0);
    (0..full).step_by(2).for_each(|number| bench.files.delete(&number.to_string()).unwrap());
    bench.engine.sync().unwrap();
    let (freed, stranded_bytes) = (full.div_ceil(2), bench.engine.status().pool.stranded_bytes);
    assert!(stranded_bytes as usize > freed * 8 * KIB * 9 / 10, "little was stranded");

    let end = fill(&bench, full + 1);
    let written = end - full - 1;
    println!("{written} files were written where {freed} had been");
    assert!(written * 100 >= freed * 85);
    bench.engine.sync().unwrap();
    bench.crash();
    for number in (1..full).step_by(2).chain(full + 1..end) {
        assert!(bench.files.get(&number.to_string()).unwrap() == content(number), "file {number}");
    }
}
