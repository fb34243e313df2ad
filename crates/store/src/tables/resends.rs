//! Finds the messages that a forward has sent again. Only one that its stash has, for certain, is left out.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use columns::stored_messages;
use duck::Param;
use foldhash::HashSet;
use journal::Resend;
use model::error::Result;
use model::forwarded::{self, ID, TIME};
use model::message::Message;

use super::Transaction;
use super::snapshots::Repeats;

/// A message's id, original time and topic. A store that was put back unnoticed gives old ids to new messages.
type Identity<'a> = [&'a str; 3];

fn identity(message: &Message) -> Option<Identity<'_>> {
    Some([forwarded::property(message, ID)?, forwarded::property(message, TIME)?, &message.topic])
}

impl Transaction<'_> {
    /// Whether each of `rows` is new. `stashes` has each one's stash, and `resends` the places of those that may not be.
    pub fn find_new(
        &self,
        stashes: &[&str],
        rows: &RecordBatch,
        resends: &BTreeMap<usize, Resend>,
        repeats: &mut Repeats,
    ) -> Result<Vec<bool>> {
        if resends.is_empty() {
            return Ok(vec![true; rows.num_rows()]);
        }
        let numbered = columns::numbered(
            stashes.iter().map(Some).collect(),
            vec![0; stashes.len()],
            &columns::split_live(rows).0,
        )?;
        let messages = Vec::from_iter(stored_messages(&numbered)?.map(|stored| stored.message));
        let original = |row: &usize| forwarded::time_in(&messages[*row], TIME).unwrap_or(0);
        let since = resends
            .iter()
            .map(|(row, resend)| original(row).saturating_sub(resend.most_ahead))
            .min()
            .unwrap_or(0);
        let until = resends.keys().map(original).max().unwrap_or(0);
        let ids = Vec::from_iter(resends.keys().filter_map(|row| forwarded::property(&messages[*row], ID)));
        let value = |name| format!("[pair.value FOR pair IN user_properties IF pair.key = '{name}'][1]");
        let sql = format!(
        "SELECT stash, {} AS id, {}, topic FROM messages
        WHERE delivery = 'forwarded' AND time BETWEEN $1 AND $2 AND id IN (SELECT unnest(from_json($3, '[\"VARCHAR\"]')))",
        value(ID),
        value(TIME)
    );
        let stored = self.connection.execute(
            &sql,
            [Param::Time(since), Param::Time(until), serde_json::to_string(&ids)?.as_str().into()],
        )?;
        let known =
            stored.rows().filter_map(|row| Some((row.text(0)?, [row.text(1)?, row.text(2)?, row.text(3)?])));
        let (mut known, mut counted) = (HashSet::from_iter(known), None);
        let is_new = |(row, message)| {
            let Some(identity) = identity(message) else { return true };
            let is_new = known.insert((stashes[row], identity));
            let Some(resend) = resends.get(&row).filter(|_| !is_new) else { return true };
            // One message, however many stashes it is left out of.
            if counted
                .replace((identity, stashes[row]))
                .is_none_or(|(last, stash)| last != identity || stash == stashes[row])
            {
                *repeats.entry(resend.counter).or_default() += 1;
            }
            false
        };
        Ok(messages.iter().enumerate().map(is_new).collect())
    }
}
