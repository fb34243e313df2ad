//! A column reduced to the line that a picture can show, which must show nothing that was not sent.

use std::ops::Range;
use std::sync::Arc;

use model::words;

use crate::readings::{
    BulkTrack, Clock, Column, Content, Point, Points, Reading, Summary, Track, ValidityIntervals,
};
use crate::rhythm::Rhythm;

const MOST_PIXELS: usize = 1000;
/// Text with more different values than this is no state, and is not drawn.
const MOST_STATES: usize = 40;

words!(Style, "style": Line = "line", Steps = "steps");

/// One point, or several that are too close to be told apart.
#[derive(Clone, Copy)]
struct Pixel {
    points: Summary<Point>,
    /// Otherwise its points are only where holds begin.
    has_sample: bool,
    /// Of the last point.
    holds_until: i64,
}

/// A pixel starts a microsecond wide, and doubles whenever there are too many. So few readings stay exact.
#[derive(Clone, Default)]
struct Pixels {
    doublings: u32,
    all: Vec<Pixel>,
}

impl Pixels {
    #[inline]
    fn put(&mut self, pixel: Pixel) {
        let place = |pixel: &Pixel| pixel.points.first.0 >> self.doublings;
        match self.all.last_mut().filter(|last| place(last) == place(&pixel)) {
            Some(last) => {
                let points = last.points.followed_by(pixel.points);
                *last = Pixel { points, has_sample: last.has_sample || pixel.has_sample, ..pixel };
            }
            None => self.all.push(pixel),
        }
    }

    #[inline]
    fn add(&mut self, point: Point, has_sample: bool, holds_until: i64) {
        self.put(Pixel { points: Summary::of(point), has_sample, holds_until });
        while self.all.len() > MOST_PIXELS {
            self.doublings += 1;
            std::mem::take(&mut self.all).into_iter().for_each(|pixel| self.put(pixel));
        }
    }

    #[inline]
    fn hold(&mut self, during: &Range<i64>, value: f64) {
        match self
            .all
            .last_mut()
            .filter(|last| last.points.last.1 == value && last.holds_until >= during.start)
        {
            Some(last) => last.holds_until = during.end,
            None => self.add((during.start, value), false, during.end),
        }
    }

    fn end_of_pixel(&self, time: i64) -> i64 {
        ((time >> self.doublings) + 1) << self.doublings
    }

    fn end_at_last_point(&mut self) {
        self.all.last_mut().into_iter().for_each(|last| last.holds_until = last.points.last.0);
    }

    /// A NaN breaks the line.
    fn points(&self, is_stepped: bool) -> Vec<Point> {
        let mut pixels = self.all.iter().filter(|pixel| is_stepped || pixel.has_sample).peekable();
        let mut points = Vec::new();
        while let Some(Pixel { points: Summary { first, low, high, last, .. }, holds_until, .. }) =
            pixels.next()
        {
            let mut own = if is_stepped { vec![*first, *low, *high, *last] } else { vec![*low, *high] };
            own.sort_by_key(|(time, _)| *time);
            own.dedup();
            points.extend(own);
            if pixels.peek().is_some_and(|next| *holds_until >= next.points.first.0) {
                continue;
            }
            points.extend((is_stepped && *holds_until > last.0).then_some((*holds_until, last.1)));
            points.extend(pixels.peek().and(points.last()).map(|(time, _)| (*time, f64::NAN)));
        }
        points
    }
}

/// A column on its way to be a line: of numbers, or of states, as it will turn out.
#[derive(Clone)]
pub struct Trace {
    holds: Arc<ValidityIntervals>,
    numbers: Pixels,
    /// Each value is a place in `states`.
    of_states: Pixels,
    states: Vec<Content>,
    rhythm: Rhythm,
    /// Its time, and its number.
    last_sample: Option<(i64, Option<f64>)>,
    last_on_time: Option<i64>,
    samples: u64,
    unchanged: u64,
    /// A Sparkplug metric holds until its device's death, however regularly it has changed.
    is_sparkplug: bool,
}

fn is_on_time(reading: &Reading) -> bool {
    reading.delivery.is_dated() || reading.clock != Clock::Message
}

impl Track for Trace {
    #[inline]
    fn sample(&mut self, reading: &Reading) {
        let (time, number) = (reading.time(), reading.content.number());
        self.is_sparkplug |= reading.clock == Clock::Sparkplug;
        self.samples += 1;
        self.unchanged +=
            u64::from(self.last_sample.replace((time, number)).is_some_and(|last| last.1 == number));
        if is_on_time(reading)
            && let Some(before) = self.last_on_time.replace(time)
        {
            self.rhythm.observe(self.holds.recorded(reading.connection, before..time));
        }
        number.into_iter().for_each(|number| self.numbers.add((time, number), true, time));
        if let Some(place) = self.place_of(&reading.content) {
            self.of_states.add((time, place), true, time);
        }
    }

    #[inline]
    fn hold(&mut self, during: Range<i64>, reading: &Reading) {
        self.is_sparkplug |= reading.clock == Clock::Sparkplug;
        let silence =
            self.last_sample.map(|(last, _)| self.holds.recorded(reading.connection, last..during.end));
        if !self.is_sparkplug && silence.is_some_and(|silence| self.rhythm.is_overdue(silence)) {
            self.numbers.end_at_last_point();
            return self.of_states.end_at_last_point();
        }
        reading.content.number().into_iter().for_each(|number| self.numbers.hold(&during, number));
        if let Some(place) = self.place_of(&reading.content) {
            self.of_states.hold(&during, place);
        }
    }
}

/// Only the first point of each pixel can begin a line anew, so the others are taken together.
impl BulkTrack for Trace {
    fn points(&mut self, points: Points, last: &Reading, holds: bool) {
        let (mut rest, mut reading) = (Some(points), last.clone());
        while let Some(points) = rest {
            let (time, value) = points.at(0);
            (reading.stamp.time, reading.content) = (time, Content::Float(value));
            self.sample(&reading);
            let (in_pixel, later) = points.split_before(self.numbers.end_of_pixel(time));
            self.add_after_first(in_pixel, &reading);
            if let Some(later) = later.filter(|_| holds) {
                let (time, value) = in_pixel.last();
                reading.content = Content::Float(value);
                self.hold(time..later.times[0], &reading);
            }
            rest = later;
        }
    }
}

impl Trace {
    pub fn new(holds: Arc<ValidityIntervals>) -> Self {
        Self {
            holds,
            numbers: Pixels::default(),
            of_states: Pixels::default(),
            states: Vec::new(),
            rhythm: Rhythm::default(),
            last_sample: None,
            last_on_time: None,
            samples: 0,
            unchanged: 0,
            is_sparkplug: false,
        }
    }

    /// The points lie in one pixel, and `first` has been sampled.
    fn add_after_first(&mut self, points: Points, first: &Reading) {
        let (Points { times, values }, (time, value)) = (points, points.last());
        if times.len() == 1 {
            return;
        }
        let others = Points { times: &times[1..], values: &values[1..] }.summary::<Point>();
        self.numbers.put(Pixel { points: others, has_sample: true, holds_until: time });
        self.samples += others.count;
        self.unchanged += values.windows(2).filter(|pair| pair[0] == pair[1]).count() as u64;
        self.last_sample = Some((time, Some(value)));
        if is_on_time(first) {
            let recorded = |pair: &[i64]| self.holds.recorded(first.connection, pair[0]..pair[1]);
            // Only the last intervals count, and not those of no length.
            let mut counting = (1..times.len()).rev().filter(|end| recorded(&times[end - 1..]) > 0);
            let first = counting.nth(Rhythm::REMEMBERED - 1).map_or(0, |end| end - 1);
            times[first..].windows(2).for_each(|pair| self.rhythm.observe(recorded(pair)));
            self.last_on_time = Some(time);
        }
    }

    #[inline]
    fn place_of(&mut self, content: &Content) -> Option<f64> {
        (self.states.len() <= MOST_STATES).then(|| {
            self.states.iter().position(|state| state == content).unwrap_or_else(|| {
                self.states.push(content.clone());
                self.states.len() - 1
            }) as f64
        })
    }
}

pub struct Line {
    /// The topic, or what `by` names.
    pub group: String,
    pub entry: usize,
    /// If there are any, each value is a place in them.
    pub states: Vec<String>,
    /// A NaN breaks the line.
    pub points: Vec<Point>,
    pub is_stepped: bool,
    pub samples: u64,
    pub unit: Option<String>,
}

impl Line {
    /// By default, states and values that are sent on change are steps.
    pub fn of(Column { key, census, track }: Column<Trace>, style: Option<Style>) -> Option<Self> {
        let has_states = !census.is_numeric() || census.is_only_switched();
        let (pixels, states) =
            if has_states { (track.of_states, track.states) } else { (track.numbers, Vec::new()) };
        let is_sent_on_change =
            track.is_sparkplug || !track.rhythm.is_regular() || 2 * track.unchanged >= track.samples;
        let is_stepped = style.map_or(has_states || is_sent_on_change, |style| style == Style::Steps);
        let points = pixels.points(is_stepped);
        (states.len() <= MOST_STATES && !points.is_empty()).then(|| Self {
            group: key.group,
            entry: key.entry,
            states: states.iter().filter_map(|state| Some(state.text()?.into_owned())).collect(),
            points,
            is_stepped,
            samples: track.samples,
            unit: census.units.first().filter(|_| !has_states).cloned(),
        })
    }
}
