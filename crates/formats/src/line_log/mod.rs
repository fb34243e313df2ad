//! Logs with a message on each line, as `mosquitto_sub` prints them. They mark neither where a topic ends nor where a
//! payload does, so a line that can be read in two ways is refused.

pub mod hex;
mod layout;
mod payload;
pub mod start;
mod timed_payloads;
mod topic_end;
pub mod verbose;

use std::collections::VecDeque;
use std::io::BufRead;

pub use layout::Layout;

use crate::column::Column;
use crate::importer::Importer;
use crate::lines;
use crate::options::ImportOptions;
use crate::row::Row;
use columns::Cell;
use model::error::{Result, bail, quoted};
use payload::Payload;
use start::Start;
use timed_payloads::TimedPayloads;
use topic_end::TopicEnds;
use verbose::Verbose;

enum Syntax {
    Stated(Layout),
    Verbose(Verbose),
    TimedPayloads(TimedPayloads),
}

struct Open {
    line: usize,
    row: Row<'static>,
    payload: Payload,
    /// The payload's length, where the log has it.
    length: Option<usize>,
}

struct Log<'a, 'b> {
    importer: &'a mut Importer<'b>,
    options: &'a ImportOptions,
    syntax: Syntax,
    topic_ends: TopicEnds<'a>,
    open: Option<Open>,
    /// The first and the count of the empty lines since the last other one.
    empty_lines: Option<(usize, usize)>,
}

pub fn read(input: impl BufRead, importer: &mut Importer) -> Result<()> {
    let options = importer.options;
    let is_topic_given = options.topic.is_some();
    let layout =
        options.line_format.as_deref().map(|format| Layout::parse(format, is_topic_given)).transpose()?;
    let lines_each = layout.as_ref().map_or(1, |layout| layout.lines);
    let syntax = match layout {
        Some(layout) => Syntax::Stated(layout),
        None if is_topic_given => Syntax::TimedPayloads(TimedPayloads::default()),
        None => Syntax::Verbose(Verbose::default()),
    };
    let topic_ends = TopicEnds::new(options);
    let mut log = Log { importer, options, syntax, topic_ends, open: None, empty_lines: None };
    let mut waiting = VecDeque::new();
    lines::for_each(input, |number, line| {
        waiting.push_back((number, line.to_vec()));
        if waiting.len() == lines_each { log.take(&mut waiting, lines_each) } else { Ok(()) }
    })?;
    while !waiting.is_empty() {
        log.take(&mut waiting, lines_each)?;
    }
    log.finish()
}

impl Log<'_, '_> {
    /// Takes the first waiting line, or all of them if they start a message.
    fn take(&mut self, waiting: &mut VecDeque<(usize, Vec<u8>)>, lines_each: usize) -> Result<()> {
        let Some((number, line)) = waiting.pop_front() else { return Ok(()) };
        let at_line = |error: model::error::Error| error.context(format_args!("line {number}"));
        let is_timed = match &self.syntax {
            Syntax::Verbose(verbose) => verbose.starts_with_time(&line),
            Syntax::TimedPayloads(_) => start::after_time(&line).is_some(),
            Syntax::Stated(_) => false,
        };
        if let Some(open) = &mut self.open {
            let is_short = open.length.is_some_and(|length| open.payload.len() < length);
            if is_short || (!is_timed && open.payload.goes_on_as_json(&line)) {
                return open.payload.push_line(&line, !is_short).map_err(at_line);
            }
        }
        if line.trim_ascii().is_empty() {
            self.empty_lines.get_or_insert((number, 0)).1 += 1;
            return Ok(());
        }
        self.keep_empty_lines()?;
        let follows_text =
            self.open.as_ref().is_some_and(|open| open.length.is_none() && !open.payload.is_json());
        let start = match &mut self.syntax {
            Syntax::Verbose(verbose) => verbose.start(&line, &mut self.topic_ends, follows_text),
            Syntax::TimedPayloads(payloads) => payloads.start(&line),
            Syntax::Stated(layout) => {
                let further = (0..lines_each - 1).map(|at| waiting.get(at).map_or(&[][..], |(_, line)| line));
                layout.start(
                    &[&line[..]].into_iter().chain(further).collect::<Vec<_>>().join(&b'\n'),
                    &mut self.topic_ends,
                )
            }
        };
        let Some(Start { mut row, payload }) = start.map_err(at_line)? else {
            return self.continue_payload(&line).map_err(at_line);
        };
        waiting.clear();
        self.finish()?;
        if self.options.has_no_time() {
            row.set(Some(Column::Time), "", Cell::Null);
        }
        let length = row.number(Column::PayloadLength).map_err(at_line)?;
        self.open = Some(Open { line: number, row, payload: Payload::new(payload), length });
        Ok(())
    }

    fn may_continue(&self) -> bool {
        !matches!(&self.syntax, Syntax::Stated(layout) if !layout.ends_with_payload)
            && self.open.as_ref().is_some_and(|open| open.length.is_none())
    }

    /// `mosquitto_sub` prints an empty line only for a payload that has one. People add them, too.
    fn keep_empty_lines(&mut self) -> Result<()> {
        let (Some((first, count)), true) = (self.empty_lines.take(), self.may_continue()) else {
            return Ok(());
        };
        if self.options.topics.is_empty() && self.options.payload_starts.is_none() {
            bail!(
                InvalidInput,
                "line {first}: it is empty, which may be the end of the payload above it; remove it, or to keep it \
                 in that payload pass topics=['#']"
            );
        }
        self.open
            .iter_mut()
            .try_for_each(|open| (0..count).try_for_each(|_| open.payload.push_line(b"", false)))
    }

    /// A line that starts no message is the rest of a payload only if the options leave nothing else.
    fn continue_payload(&mut self, line: &[u8]) -> Result<()> {
        let may_continue = self.may_continue();
        let (Some(open), true) = (&mut self.open, may_continue) else {
            match &self.options.line_format {
                Some(format) => bail!(InvalidInput, "it does not fit the line format {}", quoted(format)),
                None => bail!(
                    InvalidInput,
                    "it does not start with a topic, as the options describe them; {}",
                    start::STATE_LAYOUT
                ),
            }
        };
        let is_markup = !topic_end::may_start_topic(line);
        let has_say = !self.options.topics.is_empty() || (is_markup && self.options.payload_starts.is_some());
        if !has_say {
            bail!(
                InvalidInput,
                "it is unclear whether it is the rest of the payload above it; if so, list all topics, as in \
                 topics=['plant/#', 'a topic/with spaces'], and if not, remove it"
            );
        } else if !is_markup && (topic_end::has_levels(topic_end::first_word(line)) || open.payload.is_json())
        {
            bail!(
                InvalidInput,
                "it looks like a message, but does not fit the options; list its topic with the others, or remove it"
            );
        }
        open.payload.push_line(line, false)
    }

    fn finish(&mut self) -> Result<()> {
        let Some(Open { line, mut row, payload, .. }) = self.open.take() else { return Ok(()) };
        if payload.is_broken_json() && self.options.topics.is_empty() {
            bail!(
                InvalidInput,
                "line {line}: it is unclear where its payload ends, which begins like JSON but is none; if the lines \
                 below belong to it, pass topics=['#']"
            );
        }
        let is_verbose = matches!(self.syntax, Syntax::Verbose(_));
        let bytes = Some(payload.into_bytes()).filter(|bytes| !is_verbose || bytes != b"(null)");
        row.set(Some(Column::Payload), "", Cell::Bytes(bytes.unwrap_or_default().into()));
        self.importer.add(&row, "line", line)
    }
}
