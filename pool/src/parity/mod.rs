//! Reed-Solomon parity over GF(2^8). The code is part of the stored format.
//!
//! Byte by byte, parity column `j` is the sum over the data columns `i` of `(2^j)^i * d[i]`, in
//! the field with polynomial 0x11d. So column 0 is XOR, and with one data column every parity
//! column is a copy. Any three lost columns can be solved for; with a fourth generator that is no
//! longer true, which is why a layout has at most three parity columns.

mod field;
mod kernel;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use kernel::{Job, Kernel};
use smallvec::SmallVec;

use crate::layout::Layout;

/// The fastest first. The last one runs anywhere.
const KERNELS: &[Kernel] = &[
    #[cfg(target_arch = "x86_64")]
    x86::GFNI,
    #[cfg(target_arch = "x86_64")]
    x86::AVX2,
    #[cfg(target_arch = "aarch64")]
    neon::NEON,
    kernel::PORTABLE,
];

fn run(mut job: Job<'_, '_>) {
    assert!(KERNELS.iter().any(|kernel| (kernel.try_run)(&mut job)));
}

/// Overwrites `parity` with the parity of `data`. All columns have the same whole number of sectors.
pub fn encode(data: &[&[u8]], parity: &mut [&mut [u8]]) {
    run(Job::Encode { data, parity });
}

/// One factor for each column of a row, data first.
type Factors = [u8; Layout::MAX_WIDTH];

/// Rebuilds data columns for one pattern of erasures.
#[derive(Clone)]
pub struct Decoder {
    layout: Layout,
    erased: u32,
    /// For each erased data column in order, the mix of surviving columns that equals it.
    solutions: [Factors; Layout::MAX_PARITY],
}

impl Decoder {
    /// `erased` has a bit for each lost column, data first, and at most `layout.parity()` bits.
    /// The lowest-numbered surviving parity columns stand in for the lost data.
    pub fn new(layout: Layout, erased: u32) -> Self {
        assert!(u64::from(erased) >> layout.width() == 0, "erased column outside the layout");
        assert!(erased.count_ones() as usize <= layout.parity(), "too many erased columns");
        let is_erased = |column: &usize| erased >> column & 1 == 1;
        let lost = (0..layout.data()).filter(is_erased);
        let spare = (layout.data()..layout.width()).filter(|column| !is_erased(column));

        // Each equation says that a parity column plus its weighted data sums to zero.
        let mut equations = [[0; Layout::MAX_WIDTH]; Layout::MAX_PARITY];
        let used = &mut equations[..lost.clone().count()];
        for (equation, column) in used.iter_mut().zip(spare) {
            for (index, factor) in equation[..layout.data()].iter_mut().enumerate() {
                *factor = field::power_of_two((column - layout.data()) * index);
            }
            equation[column] = 1;
        }

        // Gauss-Jordan. Every square part of this code's matrix is invertible, so no pivot is zero.
        for (row, column) in lost.enumerate() {
            let scale = field::inverse(used[row][column]);
            let pivot = used[row].map(|factor| field::multiply(factor, scale));
            for equation in used.iter_mut() {
                let multiple = equation[column];
                for (factor, &term) in equation.iter_mut().zip(&pivot[..layout.width()]) {
                    *factor ^= field::multiply(term, multiple);
                }
            }
            used[row] = pivot;
            used[row][column] = 0;
        }
        Self { layout, erased, solutions: equations }
    }

    /// Writes the erased data column `column` to `out`. `columns` has an entry for every column
    /// of the layout; those that are erased, and parity that is not needed, are never looked at.
    pub fn rebuild(&self, columns: &[&[u8]], column: usize, out: &mut [u8]) {
        assert_eq!(columns.len(), self.layout.width());
        run(Job::Mix { columns, factors: self.solution(column), out });
    }

    /// Overwrites every erased data column.
    pub fn rebuild_all(&self, columns: &mut [&mut [u8]]) {
        for column in (0..self.layout.data()).filter(|column| self.erased >> column & 1 == 1) {
            let out = std::mem::take(&mut columns[column]);
            self.rebuild(
                &columns.iter().map(|at| &**at).collect::<SmallVec<[_; 8]>>(),
                column,
                out,
            );
            columns[column] = out;
        }
    }

    fn solution(&self, column: usize) -> &Factors {
        assert!(column < self.layout.data() && self.erased >> column & 1 == 1);
        &self.solutions[(self.erased & ((1 << column) - 1)).count_ones() as usize]
    }
}
