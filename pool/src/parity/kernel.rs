//! The two loops over columns, written once for every instruction set.
//!
//! Everything here is inlined into a kernel's entry point, and so compiled for its instructions.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::field::NIBBLE_PRODUCTS;
use crate::units::SECTOR_BYTES;

/// The bytes of one column handled in a step: a cache line.
const LINE_BYTES: usize = 64;
type Line = [u8; LINE_BYTES];

pub(super) enum Job<'job, 'column> {
    Encode {
        data: &'job [&'job [u8]],
        parity: &'job mut [&'column mut [u8]],
    },
    /// `out` becomes the sum of each column times its factor. A zero factor's column is not read.
    Mix {
        columns: &'job [&'job [u8]],
        factors: &'job [u8],
        out: &'job mut [u8],
    },
}

pub(super) struct Kernel {
    /// Does the job, or returns false if this processor lacks the instructions.
    pub try_run: fn(&mut Job<'_, '_>) -> bool,
}

/// Field arithmetic on a line held in registers. A value proves that the processor can do it.
pub(super) trait Arithmetic: Copy {
    type Vector: Copy + FromBytes + IntoBytes + Immutable;

    #[inline(always)]
    fn load(self, line: &[u8; LINE_BYTES]) -> Self::Vector {
        Self::Vector::read_from_bytes(line).expect("a vector is one line")
    }

    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn multiply(self, vector: Self::Vector, factor: u8) -> Self::Vector;
}

#[inline(always)]
pub(super) fn run(math: impl Arithmetic, job: &mut Job<'_, '_>) {
    match job {
        Job::Encode { data, parity } => match parity {
            [] => {}
            [first] => encode(math, data, [first]),
            [first, second] => encode(math, data, [first, second]),
            [first, second, third] => encode(math, data, [first, second, third]),
            _ => panic!("more parity columns than the code has"),
        },
        Job::Mix { columns, factors, out } => mix(math, columns, factors, out),
    }
}

/// Horner's rule from the last column down, so that each parity column has one constant factor.
#[inline(always)]
fn encode<const PARITY: usize>(math: impl Arithmetic, data: &[&[u8]], parity: [&mut [u8]; PARITY]) {
    let (last, rest) = data.split_last().expect("a layout has a data column");
    assert!(last.len().is_multiple_of(SECTOR_BYTES));
    assert!(rest.iter().all(|column| column.len() == last.len()));
    assert!(parity.iter().all(|column| column.len() == last.len()));
    for (index, line) in last.as_chunks().0.iter().enumerate() {
        let mut sums = [math.load(line); PARITY];
        for column in rest.iter().rev() {
            let term = math.load(&column.as_chunks().0[index]);
            sums[0] = math.add(sums[0], term);
            for (power, sum) in sums.iter_mut().enumerate().skip(1) {
                *sum = math.add(math.multiply(*sum, 1 << power), term);
            }
        }
        for (power, sum) in sums.into_iter().enumerate() {
            parity[power].as_chunks_mut::<LINE_BYTES>().0[index].copy_from_slice(sum.as_bytes());
        }
    }
}

#[inline(always)]
fn mix(math: impl Arithmetic, columns: &[&[u8]], factors: &[u8], out: &mut [u8]) {
    let terms = || columns.iter().zip(factors).filter(|(_, factor)| **factor != 0);
    assert!(out.len().is_multiple_of(SECTOR_BYTES));
    assert!(terms().all(|(column, _)| column.len() == out.len()));
    for (index, line) in out.chunks_exact_mut(LINE_BYTES).enumerate() {
        let mut sum = math.load(&[0; LINE_BYTES]);
        for (column, &factor) in terms() {
            let term = math.load(&column.as_chunks().0[index]);
            sum = math.add(sum, if factor == 1 { term } else { math.multiply(term, factor) });
        }
        line.copy_from_slice(sum.as_bytes());
    }
}

pub(super) const PORTABLE: Kernel = Kernel {
    try_run: |job| {
        run(Portable, job);
        true
    },
};

#[derive(Clone, Copy)]
struct Portable;

impl Arithmetic for Portable {
    type Vector = Line;

    fn add(self, left: Line, right: Line) -> Line {
        std::array::from_fn(|index| left[index] ^ right[index])
    }

    fn multiply(self, vector: Line, factor: u8) -> Line {
        let [low, high] = &NIBBLE_PRODUCTS[usize::from(factor)];
        vector.map(|byte| low[usize::from(byte & 15)] ^ high[usize::from(byte >> 4)])
    }
}
