//! The bitmap of descriptor numbers in use, like `open_fds` and `full_fds_bits` in Linux's
//! `fdtable`.

use alloc::vec::Vec;

const BITS: usize = u64::BITS as usize;

/// A bit for each number, and above those a bit for each word that is full. So the lowest free
/// number is found with one look for each 4,096 that are taken.
#[derive(Clone, Default)]
pub struct FdBitmap {
    taken: Bits,
    full: Bits,
}

#[derive(Clone, Default)]
struct Bits(Vec<u64>);

impl FdBitmap {
    pub fn set(&mut self, number: usize, is_taken: bool) {
        let word = self.taken.set(number, is_taken);
        self.full.set(number / BITS, word == u64::MAX);
    }

    /// The lowest that is free, from `lowest` on.
    pub fn free_from(&self, lowest: usize) -> usize {
        let mut number = lowest;
        loop {
            match self.taken.clear_in_word(number) {
                Some(free) => return free,
                None => number = self.full.clear_from(number / BITS + 1) * BITS,
            }
        }
    }
}

impl Bits {
    /// Returns the word that holds the bit.
    fn set(&mut self, index: usize, value: bool) -> u64 {
        if index / BITS >= self.0.len() {
            self.0.resize(index / BITS + 1, 0);
        }
        let word = &mut self.0[index / BITS];
        *word = *word & !(1 << (index % BITS)) | u64::from(value) << (index % BITS);
        *word
    }

    /// The first clear bit from `index` to the end of its word.
    fn clear_in_word(&self, index: usize) -> Option<usize> {
        let clear = !self.0.get(index / BITS).unwrap_or(&0) >> (index % BITS);
        (clear != 0).then(|| index + clear.trailing_zeros() as usize)
    }

    fn clear_from(&self, mut index: usize) -> usize {
        loop {
            match self.clear_in_word(index) {
                Some(clear) => return clear,
                None => index = (index + 1).next_multiple_of(BITS),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FdBitmap;

    #[test]
    fn the_lowest_free_number_is_found_at_every_boundary() {
        let mut bitmap = FdBitmap::default();
        (0..9000).for_each(|number| bitmap.set(number, true));
        for hole in [0, 63, 64, 4095, 4096, 8191, 8999] {
            bitmap.set(hole, false);
            assert_eq!([0, hole, hole + 1].map(|it| bitmap.free_from(it)), [hole, hole, 9000]);
            bitmap.set(hole, true);
        }
        assert_eq!(bitmap.free_from(20_000), 20_000);
    }
}
