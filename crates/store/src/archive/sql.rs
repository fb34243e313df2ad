//! A user's own query on an archive, in a database that can open no other files.

use std::sync::Arc;

use columns::{SCHEMA, Table, gather};
use decode::DecodersByStash;
use duck::Param;
use model::cancel::Cancel;
use model::error::Result;
use process::scratch::SpillFolder;

use super::Archive;
use super::files::File;
use crate::selection::Criteria;
use crate::space::sparing_memory;
use crate::tables::memory;
use crate::tables::parts::no_messages;
use crate::tables::select::literal;
use crate::tables::user_sql::{self, UserSql};

fn messages_in(files: &mut [File]) -> String {
    let columns: Vec<_> = SCHEMA.fields()[1..].iter().map(|field| field.name().as_str()).collect();
    let of_stash = |files: &[File]| {
        let paths: Vec<_> = files.iter().map(|file| literal(&file.glob())).collect();
        let (stash, columns, paths) = (literal(&files[0].stash), columns.join(", "), paths.join(", "));
        format!(
            " UNION ALL SELECT {stash}, {columns} FROM read_parquet([{paths}], hive_partitioning = false)"
        )
    };
    files.sort_by(|one, other| one.stash.cmp(&other.stash));
    no_messages() + &files.chunk_by(|one, next| one.stash == next.stash).map(of_stash).collect::<String>()
}

impl Archive {
    /// With the decoders for the result's messages.
    pub(crate) fn sql(
        &self,
        stash: Option<&str>,
        text: &str,
        params: &[Param],
        cancel: &Cancel,
    ) -> Result<(Table, Arc<DecodersByStash>)> {
        let spill = SpillFolder::new().ok();
        let connection = memory::open_limited(None, memory::for_archive(), spill.as_ref(), &[])?.connect()?;
        let messages = messages_in(&mut self.files(stash, &Criteria::default())?);
        let folder = self.folder.to_string_lossy();
        let allowed = [literal(&folder), literal(&super::files::glob(&folder))].join(", ");
        for sql in [
            format!("CREATE VIEW messages AS {messages}"),
            format!("SET allowed_directories = [{allowed}]"),
            "SET enable_external_access = false".into(),
        ] {
            connection.execute(&sql, [])?;
        }
        let mut decoders = self.decoders(stash, &Default::default())?;
        let mut sql = UserSql::parse(text, params, &user_sql::permissions(&connection)?)?;
        let add_births = |decoders: &mut DecodersByStash| -> Result<()> {
            for (name, of_stash) in &mut decoders.0 {
                of_stash.births = self.births(name, of_stash, cancel)?;
            }
            Ok(())
        };
        let are_set = self.notes(stash)?.iter().any(|notes| !notes.decoding.is_empty());
        sql.lend(are_set, || add_births(&mut decoders).map(|()| decoders.clone()))?;
        let table = sparing_memory(cancel, |cancel| {
            let query = sql.query(&connection, cancel)?;
            gather(|on_batch| connection.read(&query, cancel, on_batch))
        })?;
        if values::Page::has_sparkplug(&table.batches, &decoders) {
            add_births(&mut decoders)?;
        }
        Ok((table, Arc::new(decoders)))
    }
}
