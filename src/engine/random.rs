//! The script's random numbers, which follow from seeds so that a replay or a retry gets them again.

use std::collections::VecDeque;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

#[derive(Default)]
pub(super) struct Random {
    own_seed: [u8; 32],
    /// The seeds to come, each with the draw that it starts at.
    seeds: VecDeque<(u64, [u8; 32])>,
    keeps_seeds: bool,
    draws: u64,
    generator: Option<Box<ChaCha8Rng>>,
}

impl Random {
    /// A retry starts with the seeds of the earlier run.
    pub fn new(own_seed: [u8; 32], inherited: Vec<(u64, [u8; 32])>, keeps_seeds: bool) -> Self {
        Self {
            own_seed,
            seeds: inherited.into(),
            keeps_seeds,
            ..Self::default()
        }
    }

    /// Goes over to the run's own seed, unless it keeps the others, and says after how many draws.
    pub fn end_inheritance(&mut self) -> Option<u64> {
        if self.keeps_seeds {
            return None;
        }
        self.seeds.clear();
        self.generator = None;
        Some(self.draws)
    }

    /// From 0 up to 1.
    pub fn draw(&mut self) -> f64 {
        let seeded = |seed| {
            let mut generator = Box::new(ChaCha8Rng::from_seed(seed));
            // A host may give a retry the same seed, and its numbers must not repeat.
            generator.set_stream(self.draws);
            generator
        };
        while let Some((_, seed)) = self.seeds.pop_front_if(|(from, _)| *from <= self.draws) {
            self.generator = Some(seeded(seed));
        }
        let bits = self
            .generator
            .get_or_insert_with(|| seeded(self.own_seed))
            .next_u64()
            >> 11;
        self.draws += 1;
        bits as f64 / (1u64 << 53) as f64
    }
}
