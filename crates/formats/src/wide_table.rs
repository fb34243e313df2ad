//! A CSV table with a time and a column for each value, as from a spreadsheet or a historian. Each row becomes a JSON message.

use std::io::BufRead;
use std::sync::LazyLock;

use columns::Cell;
use csv::{ByteRecord, StringRecord};
use decode::Value;
use model::error::{Result, bail, quoted};
use regex::Regex;

use crate::column::{Column, normal};
use crate::csv::{Dialect, SEPARATORS, at_line, check_width, find_row, for_each_record, named_count};
use crate::importer::{Importer, two_names};
use crate::row::Row;
use crate::times::{looks_like_a_time, may_name_a_time};

/// A number with a decimal point, and one with a decimal comma. Thousands may be set apart, and a leading zero makes a label.
static NUMBERS: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
    let pattern = |mark: &str, apart: &str| {
        let whole = format!(r"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{apart}'’\u{{a0}}\u{{202f}}][0-9]{{3}})+");
        Regex::new(&format!(r"^[-−+]?(?:{whole})(?:[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?$"))
            .ok()
    };
    Some([pattern(".", ",")?, pattern(",", ".")?])
});

/// Whether it is a number in each of the two ways of writing one.
fn spellings(cell: &str) -> [bool; 2] {
    NUMBERS.as_ref().map_or([false; 2], |patterns| patterns.each_ref().map(|pattern| pattern.is_match(cell)))
}

/// The one way of writing that it shows.
fn only_mark(spellings: [bool; 2]) -> Option<char> {
    match spellings {
        [true, false] => Some('.'),
        [false, true] => Some(','),
        _ => None,
    }
}

pub struct WideTable {
    pub dialect: Dialect,
    /// For each column, whether it is the time or the date. The others are values.
    roles: Vec<Option<Column>>,
    /// The decimal mark of each column, if the start of the file shows it.
    marks: Vec<Option<char>>,
}

fn texts(record: &ByteRecord) -> Vec<String> {
    record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect()
}

fn role(name: &str, importer: &mut Importer) -> Option<Column> {
    let is_named = importer.options.columns.keys().any(|ours| Column::named(ours) == Some(Column::Time));
    let guessed = || if normal(name) == "datum" { Column::Date } else { Column::Time };
    let known = importer.column(name).filter(|column| matches!(column, Column::Time | Column::Date));
    known.or_else(|| (may_name_a_time(name) && !is_named).then(guessed))
}

/// Its time's column is known by its name, or else it is the first, and has a time in the next row.
pub fn find(start: &[u8], importer: &mut Importer) -> Option<WideTable> {
    importer.options.topic.as_ref()?;
    let (is_time, mut roles) = (|cell: &String| looks_like_a_time("", &Cell::Text(cell.into())), Vec::new());
    let mut find = |by_name: bool| {
        let fits = |record: &ByteRecord, dialect: Dialect| {
            let (names, next) = (texts(record), dialect.records(start).nth(1).map(|next| texts(&next)));
            roles = Vec::from_iter(names.iter().map(|name| role(name, importer).filter(|_| by_name)));
            let is_one_time =
                |cell: &String| is_time(cell) && !cell.bytes().any(|byte| SEPARATORS[1..].contains(&byte));
            if !by_name && next.is_some_and(|next| next.len() == names.len() && is_one_time(&next[0])) {
                roles[0] = Some(Column::Time);
            }
            let has_value = names.iter().zip(&roles).any(|(name, role)| role.is_none() && !name.is_empty());
            let is_padded = record.iter().any(|name| name.starts_with(b" "));
            has_value && !is_padded && roles.iter().any(Option::is_some) && !names.iter().any(is_time)
        };
        find_row(start, fits, |_| true)
    };
    let dialect = find(true).or_else(|| find(false))?;
    let mut shown = vec![[false; 2]; roles.len()];
    for record in dialect.records(start).skip(1) {
        let values =
            texts(&record).into_iter().zip(&mut shown).zip(&roles).filter(|(_, role)| role.is_none());
        for ((cell, shown), _) in values {
            only_mark(spellings(&cell)).into_iter().for_each(|mark| shown[usize::from(mark == ',')] = true);
        }
    }
    let of_file = only_mark([0, 1].map(|way| shown.iter().any(|column| column[way])));
    let marks = shown.into_iter().map(|column| only_mark(column).or(of_file)).collect();
    Some(WideTable { dialect, roles, marks })
}

fn value(cell: &str, mark: Option<char>) -> Result<Value<'_>> {
    let mark = match (spellings(cell), mark) {
        ([false, false], _) => {
            let flag = [true, false].into_iter().find(|flag| cell.eq_ignore_ascii_case(&flag.to_string()));
            return Ok(flag.map_or(Value::Text(cell.into()), Value::Bool));
        }
        ([true, true], None) if cell.contains(',') => bail!(
            InvalidInput,
            "the comma in {} may set decimals or thousands apart; save the numbers with a decimal point and no other mark",
            quoted(cell)
        ),
        (ways, mark) => only_mark(ways).or(mark).unwrap_or('.'),
    };
    // Nordic spreadsheets write a typographic minus.
    let signs = cell.chars().map(|sign| if sign == '−' { '-' } else { sign });
    let kept = signs.filter(|sign| *sign == mark || sign.is_ascii_digit() || "-eE".contains(*sign));
    let plain: String = kept.map(|sign| if sign == mark { '.' } else { sign }).collect();
    Ok(Value::Text(plain.into()).unquoted().unwrap_or(Value::Text(cell.into())))
}

impl WideTable {
    fn field_names(&self, header: &StringRecord) -> Result<Vec<String>> {
        let named = header.iter().map(str::trim).zip(1..).take(named_count(header).max(1));
        let names = Vec::from_iter(
            named.map(|(name, place)| if name.is_empty() { format!("column {place}") } else { name.into() }),
        );
        let (mut seen, mut of_role) = (foldhash::HashSet::default(), Vec::<(Column, &String)>::new());
        for (name, role) in names.iter().zip(&self.roles) {
            let first = of_role.iter().find(|(known, _)| Some(*known) == *role).map(|(_, first)| *first);
            if let Some(first) = first.or((!seen.insert(name)).then_some(name)) {
                return Err(two_names(first, name, role.unwrap_or(Column::Time)));
            }
            of_role.extend(role.map(|role| (role, name)));
        }
        Ok(names)
    }

    /// `None` for a row without a value.
    fn row<'r>(&self, names: &[String], record: &'r StringRecord) -> Result<Option<Row<'r>>> {
        check_width(record, names.len())?;
        let (mut row, mut members) = (Row::default(), Vec::new());
        for (place, cell) in record.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty()) {
            match self.roles[place] {
                None => members.push(((&names[place]).into(), value(cell, self.marks[place])?)),
                role => row.set(role, "", Cell::Text(cell.into())),
            }
        }
        if members.is_empty() {
            return Ok(None);
        } else if row.get(Column::Time).or(row.get(Column::Date)).is_none() {
            bail!(InvalidInput, "it has values and no time");
        }
        row.set(Some(Column::Payload), "", Cell::Text(Value::Map(members).json().into()));
        Ok(Some(row))
    }

    pub fn read(&self, input: impl BufRead, importer: &mut Importer) -> Result<()> {
        let mut header = None;
        for_each_record(input, self.dialect, |record, line| {
            match &header {
                None => header = Some((record.clone(), self.field_names(record).map_err(at_line(line))?)),
                // Files that were joined repeat their header.
                Some((first, _)) if record == first => {}
                Some((_, names)) => {
                    let row = self.row(names, record).map_err(at_line(line))?;
                    row.iter().try_for_each(|row| importer.add(row, "line", line))?;
                }
            }
            Ok(())
        })
    }
}
