use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::units::SECTOR_BYTES;

type Columns = Vec<Vec<u8>>;

/// Shift-and-add multiplication, which shares no table with the code under test.
fn reference_multiply(mut left: u8, right: u8) -> u8 {
    (0..8).fold(0, |product, bit| {
        let term = left * (right >> bit & 1);
        left = (left << 1) ^ (0x1d * (left >> 7));
        product ^ term
    })
}

fn reference_mix(columns: &Columns, factors: impl Iterator<Item = u8>) -> Vec<u8> {
    let mut sums = vec![0; columns[0].len()];
    for (column, factor) in columns.iter().zip(factors) {
        for (sum, &byte) in sums.iter_mut().zip(column) {
            *sum ^= reference_multiply(byte, factor);
        }
    }
    sums
}

fn reference_parity(data: &Columns, column: usize) -> Vec<u8> {
    let next = |&factor: &u8| Some(reference_multiply(factor, 1 << column));
    reference_mix(data, std::iter::successors(Some(1), next))
}

fn noise(seed: u64, columns: usize, sectors: usize) -> Columns {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut noise = vec![vec![0; sectors * SECTOR_BYTES]; columns];
    noise.iter_mut().for_each(|column| random.fill(column));
    noise
}

fn slices(columns: &Columns) -> Vec<&[u8]> {
    columns.iter().map(Vec::as_slice).collect()
}

fn slices_mut(columns: &mut Columns) -> Vec<&mut [u8]> {
    columns.iter_mut().map(Vec::as_mut_slice).collect()
}

fn parity_of(data: &Columns, count: usize) -> Columns {
    let mut parity = vec![vec![0xee; data[0].len()]; count];
    encode(&slices(data), &mut slices_mut(&mut parity));
    parity
}

/// Calls `attempt` for each kernel, and checks that all those the processor has did run.
fn with_each_kernel(attempt: impl Fn(&Kernel) -> bool) {
    #[cfg(target_arch = "x86_64")]
    let expected = [
        is_x86_feature_detected!("gfni") && is_x86_feature_detected!("avx512bw"),
        is_x86_feature_detected!("avx2"),
        true,
    ];
    #[cfg(target_arch = "aarch64")]
    let expected = [true, true];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let expected = [true];
    assert_eq!(KERNELS.iter().map(attempt).collect::<Vec<_>>(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_kernel_encodes_as_the_reference(
        seed: u64, columns in 1..=31usize, count in 0..=3usize, sectors in 1..=3usize,
    ) {
        let data = noise(seed, columns, sectors);
        let expected: Columns = (0..count).map(|column| reference_parity(&data, column)).collect();
        with_each_kernel(|kernel| {
            let mut parity = noise(!seed, count, sectors);
            let (data, outputs) = (&slices(&data), &mut slices_mut(&mut parity));
            let ran = (kernel.try_run)(&mut Job::Encode { data, parity: outputs });
            assert!(!ran || parity == expected);
            ran
        });
    }

    #[test]
    fn every_kernel_mixes_as_the_reference(
        seed: u64, factors in prop::collection::vec(any::<u8>(), 1..=32), sectors in 1..=3usize,
    ) {
        check_mix(&noise(seed, factors.len(), sectors), &factors);
    }
}

fn check_mix(columns: &Columns, factors: &[u8]) {
    let expected = reference_mix(columns, factors.iter().copied());
    with_each_kernel(|kernel| {
        // Offset by a byte: callers' columns need not be aligned.
        let mut out = vec![0xee; expected.len() + 1];
        let job = &mut Job::Mix { columns: &slices(columns), factors, out: &mut out[1..] };
        let ran = (kernel.try_run)(job);
        assert!(!ran || out[1..] == expected, "factors {factors:?}");
        ran
    });
}

#[test]
fn every_kernel_multiplies_every_pair_of_bytes() {
    let every_byte = vec![(0..=255).cycle().take(SECTOR_BYTES).collect()];
    (0..=255).for_each(|factor| check_mix(&every_byte, &[factor]));
}

#[test]
fn every_erasure_pattern_is_rebuilt_from_the_lowest_parity() {
    for (data, parity) in [(1, 1), (1, 3), (2, 1), (2, 3), (4, 2), (8, 3), (31, 1), (29, 3)] {
        let layout = Layout::new(data, parity).unwrap();
        let mut row = noise(data as u64, data, 1);
        row.extend(parity_of(&row, parity));
        let mut patterns = std::collections::BTreeSet::from([0u32]);
        for _ in 0..parity {
            let widened = |erased| (0..layout.width()).map(move |column| erased | 1 << column);
            patterns.extend(patterns.clone().into_iter().flat_map(widened));
        }
        for erased in patterns {
            // Only the first `data` survivors are supplied; reading another column would panic.
            let mut columns = vec![&[][..]; layout.width()];
            for column in (0..layout.width()).filter(|column| erased >> column & 1 == 0).take(data)
            {
                columns[column] = &row[column];
            }
            let decoder = Decoder::new(layout, erased);
            for column in (0..data).filter(|column| erased >> column & 1 == 1) {
                let mut out = [0xee; SECTOR_BYTES];
                decoder.rebuild(&columns, column, &mut out);
                assert!(out[..] == row[column], "{data}+{parity}, {erased:#b}, column {column}");
            }
        }
    }
}

/// Stored pools depend on these bytes: if this fails, the format has changed.
#[test]
fn known_answers() {
    let counting: Vec<u8> = (1..=29).collect();
    let vectors: [(&[u8], [u8; 3]); 5] = [
        (&[0x5a], [0x5a, 0x5a, 0x5a]),
        (&[0, 0x80], [0x80, 0x1d, 0x3a]),
        (&[0, 0, 0, 0, 0, 0, 0, 0, 1], [0x01, 0x1d, 0x4c]),
        (&[0xde, 0xad, 0xbe, 0xef], [0x22, 0x70, 0x3a]),
        (&counting, [0x01, 0x63, 0x6b]),
    ];
    for (bytes, expected) in vectors {
        let data = bytes.iter().map(|&byte| vec![byte; SECTOR_BYTES]).collect();
        assert!(parity_of(&data, 3) == expected.map(|byte| vec![byte; SECTOR_BYTES]), "{bytes:?}");
    }
}

#[test]
#[should_panic(expected = "too many erased columns")]
fn more_erasures_than_parity_are_refused() {
    Decoder::new(Layout::new(4, 2).unwrap(), 0b10011);
}
