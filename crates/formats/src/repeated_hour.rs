//! When clocks go back, an hour's times occur twice. The order of the rows can tell which is meant.

use model::clock::SECOND;
use model::error::Error;

/// Rows may be out of order by this much without that being the change of the clock.
const JITTER: i64 = 60 * SECOND;

/// The rows within the hour so far.
struct Passage {
    /// Why they cannot be read, if their order does not settle it.
    doubt: Error,
    is_newest_first: bool,
    /// A row before them, or their own order, shows in which direction the file runs.
    has_direction: bool,
    has_changed: bool,
    /// The last row's time, and what it would be before the change.
    last: (i64, i64),
}

#[derive(Default)]
pub struct RepeatedHour {
    previous: Option<i64>,
    passage: Option<Passage>,
}

impl RepeatedHour {
    /// Chooses one of two instants. It may be wrong until `leave` has succeeded.
    pub fn choose(&mut self, [early, late]: [i64; 2], doubt: impl FnOnce() -> Error) -> Result<i64, Error> {
        if self.passage.as_ref().is_some_and(|passage| (early - passage.last.1).abs() > late - early) {
            self.leave(Some(early))?;
        }
        let passage = self.passage.get_or_insert_with(|| Passage {
            doubt: doubt(),
            is_newest_first: self.previous.is_some_and(|previous| previous > late),
            has_direction: self.previous.is_some(),
            has_changed: false,
            last: (early, early),
        });
        let step = (early - passage.last.1) * if passage.is_newest_first { -1 } else { 1 };
        if step < -JITTER && std::mem::replace(&mut passage.has_changed, true) {
            return Err(passage.doubt.clone());
        }
        passage.has_direction |= step > 0;
        let time = if passage.has_changed == passage.is_newest_first { early } else { late };
        passage.last = (time, early);
        Ok(time)
    }

    /// Takes the time of a row outside the hour, or `None` at the end of the file.
    pub fn leave(&mut self, next: Option<i64>) -> Result<(), Error> {
        self.previous = next;
        let Some(passage) = self.passage.take() else { return Ok(()) };
        let goes_on =
            next.map_or(passage.has_direction, |next| (next < passage.last.0) == passage.is_newest_first);
        if passage.has_changed && goes_on { Ok(()) } else { Err(passage.doubt) }
    }
}
