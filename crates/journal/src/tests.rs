use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use model::message::{Delivery, Direction, Message, Properties, Publisher, Record, Verdict};

use super::*;

fn record(payload: &[u8]) -> Record {
    let message = Message { topic: "a/b".into(), payload: payload.to_vec().into(), ..Message::default() };
    Record { message, time: 1_798_718_400_000_000, ..Record::default() }
}

struct Written {
    _place: tempfile::TempDir,
    folder: JournalFolder,
    frames: Vec<Frame>,
    first_segment: PathBuf,
}

fn write(payloads: impl IntoIterator<Item = Vec<u8>>) -> Written {
    let place = tempfile::tempdir().unwrap();
    let folder = JournalFolder::new(&place.path().join("a"), 0x1122_3344_5566_7788);
    let (mut appender, mut frames) = (Appender::create(folder.clone()).unwrap(), Vec::<Frame>::new());
    for payload in payloads {
        let mut entry = NewEntry::default();
        entry.push(&"all".into(), "plant", &record(&payload), None, None);
        frames.push(entry.seal(folder.id, frames.last().map(Frame::end).unwrap_or_default()).unwrap().0);
        appender.append(frames.last().unwrap()).unwrap();
    }
    let first_segment = place.path().join("a.journal/1122334455667788-0000000000000000");
    Written { _place: place, folder, frames, first_segment }
}

fn read(folder: &JournalFolder) -> Vec<Frame> {
    let (mut reader, mut frames) = (JournalReader::new(folder.clone()), Vec::<Frame>::new());
    while let Some(frame) = reader.next_from(frames.last().map_or(0, |last| last.end().offset)).unwrap() {
        frames.push(frame);
    }
    frames
}

#[test]
fn every_field_comes_back_from_bytes_that_never_change() {
    let properties = Properties {
        content_type: Some("t".into()),
        response_topic: Some("r".into()),
        correlation_data: Some(vec![0, 255].into()),
        message_expiry: Some(300),
        payload_is_utf8: Some(false),
        user_properties: vec![("k".into(), "v".into())],
    };
    let publisher =
        Publisher { client_id: Some("c".into()), username: None, ip: Some("i".into()), port: Some(7) };
    let full = Record {
        message: Message { qos: 2, retain: true, properties: properties.boxed(), ..record(b"\xff").message },
        time: -1,
        delivery: Delivery::Backlog,
        direction: Direction::Published,
        verdict: Verdict::Deny,
        publisher: Some(Arc::new(publisher)),
    };
    let (mut entry, snapshot) = (NewEntry::default(), Some(Snapshot { flags_kept: true, counter: 5 }));
    entry.push(&"all".into(), "plant", &full, snapshot, None);
    let (frame, _) = entry.seal(1, JournalPosition::default()).unwrap();
    let row = b"\0\x01\x03a/b\x01\xff\x02\x01\0\x02\x01\x01\x01\x01\x05\x01\x01\x01c\0\x01\x01i\x01\x07\
        \x01\x01\x01t\x01\x01r\x01\x02\0\xff\x01\xac\x02\x01\0\x01\x01k\x01v";
    let facts = br#"{"routes":[{"stash":"all","connection":"plant","rows":1}],"notes":{},"unreleased":{},"events":[]}"#;
    assert_eq!(frame.bytes[frame::HEADER..], [&row[..], facts, &[facts.len() as u8, 0, 0, 0]].concat());
    let mut entry = Entry::of(&frame).unwrap();
    let mut row = entry.next_row().unwrap().unwrap();
    (row.rest.message.topic, row.rest.message.payload) = (row.topic.into(), row.payload.to_vec().into());
    assert_eq!((row.rest, row.snapshot), (full, snapshot));
    assert!(entry.next_row().unwrap().is_none());
}

#[test]
fn damage_to_any_byte_costs_only_its_frame() {
    let written = write((0..3).map(|number| vec![number; 10]));
    let intact = &fs::read(&written.first_segment).unwrap()[..1000];
    for at in 0..written.frames[2].end().offset {
        let mut damaged = intact.to_vec();
        damaged[at as usize] ^= 0x81;
        fs::write(&written.first_segment, damaged).unwrap();
        let others =
            written.frames.iter().filter(|frame| !(frame.start.offset..frame.end().offset).contains(&at));
        assert_eq!(read(&written.folder), others.cloned().collect::<Vec<_>>(), "byte {at}");
    }
}

#[test]
fn a_tail_that_is_cut_anywhere_leaves_the_whole_frames() {
    let written = write((0..3).map(|number| vec![number; 10]));
    let intact = fs::read(&written.first_segment).unwrap();
    for length in 0..=written.frames[2].end().offset {
        fs::write(&written.first_segment, &intact[..length as usize]).unwrap();
        let whole: Vec<_> =
            written.frames.iter().filter(|frame| frame.end().offset <= length).cloned().collect();
        let end = whole.last().map_or(0, |last| last.end().offset);
        assert_eq!(read(&written.folder), whole);
        assert_eq!(JournalReader::new(written.folder.clone()).has_remains_after(end).unwrap(), end < length);
    }
}

#[test]
fn a_payload_that_holds_a_frame_is_no_frame() {
    let inner = write([vec![1], vec![2]]).frames[1].bytes.to_vec();
    let written = write([inner, vec![3]]);
    let mut damaged = fs::read(&written.first_segment).unwrap();
    damaged[0] ^= 1;
    fs::write(&written.first_segment, damaged).unwrap();
    assert_eq!(read(&written.folder), written.frames[1..]);
}

#[test]
fn only_segments_that_are_wholly_passed_are_trimmed() {
    let written = write((0..5).map(|number| vec![number; 9 << 20]));
    assert!(read(&written.folder) == written.frames);
    written.folder.trim(written.frames[3].start.offset);
    assert!(read(&written.folder) == written.frames[2..]);
    written.folder.trim(u64::MAX);
    assert!(read(&written.folder) == written.frames[4..]);
}
