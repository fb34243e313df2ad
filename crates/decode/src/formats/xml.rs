//! XML: the outermost element's attributes and children are the fields. No entity is looked up anywhere.

use std::borrow::Cow;

use foldhash::HashMap;
use quick_xml::Reader;
use quick_xml::escape::{resolve_xml_entity, unescape};
use quick_xml::events::{BytesStart, Event};

use super::plain_text::scalar;
use crate::limits::{Decoded, Undecodable, ValueCount};
use crate::value::Member;
use crate::{Value, Wanted};

const NOT_XML: Undecodable = Undecodable("not XML");
const OWN_ENTITY: Undecodable = Undecodable("XML with an entity of its own");

pub fn decode<'a>(payload: &'a [u8], wanted: &Wanted) -> Decoded<Value<'a>> {
    let text = String::from_utf8_lossy(payload);
    let mut parser =
        Parser { reader: Reader::from_str(text.trim_end_matches('\0')), count: ValueCount::default() };
    let mut root = None;
    loop {
        match parser.next()? {
            Event::Start(start) if root.is_none() => root = Some(parser.element(&start, true, 0, wanted)?),
            Event::Empty(start) if root.is_none() => root = Some(parser.element(&start, false, 0, wanted)?),
            Event::Text(text) if text.trim().is_empty() => {}
            Event::Decl(_) | Event::DocType(_) | Event::Comment(_) | Event::PI(_) => {}
            Event::Eof => return root.ok_or(NOT_XML),
            _ => return Err(NOT_XML),
        }
    }
}

struct Parser<'a> {
    reader: Reader<&'a [u8]>,
    count: ValueCount,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Decoded<Event<'a>> {
        self.reader.read_event().map_err(|_| NOT_XML)
    }

    /// Text beside attributes or children is the field `value`.
    fn element(
        &mut self,
        start: &BytesStart,
        has_content: bool,
        depth: usize,
        wanted: &Wanted,
    ) -> Decoded<Value<'static>> {
        self.count.add_at_depth(depth)?;
        let (mut members, mut text, mut has_members) = (Vec::<Member>::new(), Cow::Borrowed(""), false);
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.map_err(|_| NOT_XML)?;
            self.count.add(1)?;
            let name = attribute.key.local_name().into_inner();
            let is_field = attribute.key.as_namespace_binding().is_none();
            has_members |= is_field;
            if is_field && wanted.has(name) {
                let value = unescape(&attribute.value).map_err(|_| OWN_ENTITY)?;
                members.push((name.to_owned().into(), scalar(&value).into_owned()));
            }
        }
        while let Some(event) = has_content.then(|| self.next()).transpose()? {
            let has_content = matches!(event, Event::Start(_));
            match event {
                Event::Start(child) | Event::Empty(child) => {
                    has_members = true;
                    let name = child.local_name().into_inner();
                    if wanted.has(name) {
                        members.push((
                            name.to_owned().into(),
                            self.element(&child, has_content, depth + 1, &Wanted::All)?,
                        ));
                    } else if has_content {
                        self.reader.read_to_end(child.name()).map_err(|_| NOT_XML)?;
                    }
                }
                Event::Text(part) if text.trim().is_empty() => text = part.into_inner(),
                Event::Text(part) => text.to_mut().push_str(&part),
                Event::CData(part) => text.to_mut().push_str(&part),
                Event::GeneralRef(name) => match name.resolve_char_ref().map_err(|_| NOT_XML)? {
                    Some(letter) => text.to_mut().push(letter),
                    None => text.to_mut().push_str(resolve_xml_entity(&name).ok_or(OWN_ENTITY)?),
                },
                Event::End(_) => break,
                Event::Eof => return Err(NOT_XML),
                _ => {}
            }
        }
        if !has_members {
            return Ok(scalar(&text).into_owned());
        }
        members.extend((!text.trim().is_empty()).then(|| ("value".into(), scalar(&text).into_owned())));
        Ok(Value::Map(if members.len() > 1 { with_repeats_as_lists(members) } else { members }))
    }
}

fn with_repeats_as_lists(members: Vec<Member<'static>>) -> Vec<Member<'static>> {
    let (mut places, mut unique) = (HashMap::default(), Vec::<Member>::with_capacity(members.len()));
    for (name, value) in members {
        let place = *places.entry(name.clone()).or_insert(unique.len());
        match unique.get_mut(place) {
            None => unique.push((name, value)),
            Some((_, Value::List(items))) => items.push(value),
            Some((_, first)) => *first = Value::List(vec![std::mem::take(first), value]),
        }
    }
    unique
}
