//! Which lanes of its collections a producer sends.

use std::fmt;
use std::str::FromStr;

use deltaline_envelope::Lane;

use crate::SettingError;

/// One producer's part of the lanes, written `2/4` for the second of four. The default is all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    /// Counts from 1.
    index: usize,
    of: usize,
}

impl Split {
    /// Every lane.
    pub(crate) const WHOLE: Self = Self { index: 1, of: 1 };

    /// Whether this producer sends the lane.
    pub fn owns(self, lane: Lane) -> bool {
        lane.index() % self.of + 1 == self.index
    }

    /// The lanes that this producer sends.
    pub fn lanes(self) -> impl Iterator<Item = Lane> {
        Lane::all().filter(move |&lane| self.owns(lane))
    }
}

impl Default for Split {
    fn default() -> Self {
        Self::WHOLE
    }
}

impl FromStr for Split {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let parse = |(index, of): (&str, &str)| Some(Self { index: index.parse().ok()?, of: of.parse().ok()? });
        let split = text.split_once('/').and_then(parse);
        split
            .filter(|it| (1..=it.of).contains(&it.index) && it.of <= Lane::COUNT)
            .ok_or_else(|| SettingError("expected I/N with 1 <= I <= N <= 256, such as 2/4".into()))
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_split_cover_each_lane_once() {
        let mut lanes: Vec<_> =
            ["1/3", "2/3", "3/3"].iter().flat_map(|it| it.parse::<Split>().unwrap().lanes()).collect();
        lanes.sort();
        assert_eq!(lanes, Lane::all().collect::<Vec<_>>());
        assert!(["0/2", "3/2", "1/0", "1/257", "2"].iter().all(|it| it.parse::<Split>().is_err()));
    }
}
