//! The module's plain functions.

use std::path::PathBuf;

use decode::sparkplug::{self, MessageType};
use model::{clock, topic};
use process::{fork, log};
use pyo3::prelude::*;
use values::series::Aggregate;

use crate::call::Call;
use crate::error::Result;

#[pyfunction]
pub fn bind_duckdb(path: PathBuf) -> Result<()> {
    Ok(duck::bind(&path)?)
}

#[pyfunction]
pub fn note_fork() {
    fork::note_fork();
}

/// Raises unless every broker takes this topic.
#[pyfunction]
pub fn check_topic(topic: &str) -> Result<()> {
    Ok(topic::check_publishable(topic)?)
}

#[pyfunction]
pub fn topic_matches(filter: &str, topic: &str) -> Result<bool> {
    topic::check_filter(filter)?;
    Ok(topic::matches(filter.as_bytes(), topic.as_bytes()))
}

#[pyfunction]
pub fn limit_memory(bytes: u64) {
    process::memory::Memory::limit_to(bytes);
}

#[pyfunction]
pub fn topic_filter_for(topic: &str) -> String {
    topic::filter_for(topic)
}

/// For a topic of Sparkplug data, that of the births which hold its first values.
#[pyfunction]
pub fn sparkplug_birth_topic(topic: &str) -> Option<String> {
    let parsed = sparkplug::Topic::parse(topic).filter(|_| topic.starts_with(sparkplug::NAMESPACE))?;
    (parsed.kind == MessageType::Data).then(|| parsed.of_kind(MessageType::Birth))
}

/// Whether it has the form of a Sparkplug birth's or data's topic, under whatever prefix.
#[pyfunction]
pub fn sparkplug_has_values(topic: &str) -> bool {
    sparkplug::Topic::parse(topic)
        .is_some_and(|topic| matches!(topic.kind, MessageType::Birth | MessageType::Data))
}

/// For people to read.
#[pyfunction]
pub fn aggregates() -> String {
    Aggregate::choices()
}

#[pyfunction]
pub fn duration(text: &str) -> Result<f64> {
    Ok(clock::duration(text)?.as_secs_f64())
}

#[pyfunction]
pub fn instant(text: &str, tz: Option<&str>) -> Result<i64> {
    Ok(clock::bound(text, &clock::zone(tz)?)?)
}

/// In seconds.
#[pyfunction]
pub fn utc_offset(micros: i64, tz: &str) -> Result<i32> {
    Ok(clock::zone(Some(tz))?.to_offset(clock::timestamp(micros)).seconds())
}

#[pyfunction]
pub fn shown_url(url: &str, tls: bool) -> Result<String> {
    Ok(net::client::Address::parse(url, tls)?.url())
}

#[pyfunction]
pub fn load_config(py: Python, path: PathBuf) -> Result<Bound<PyAny>> {
    let tables = py.detach(|| config::load(&path))?;
    Ok(pythonize::pythonize(py, &tables)?)
}

/// Log lines, and the tokens of asyncio calls to poll again.
#[pyfunction]
pub fn next_notifications() -> Call {
    Call::new(async {
        let waiting = log::next().await;
        Ok((Vec::from(waiting.lines), waiting.woken))
    })
}

/// Makes `next_notifications` return.
#[pyfunction]
pub fn wake_dispatcher() {
    log::post(|_| {});
}

#[pyfunction]
pub fn sleep(seconds: f64) -> Call {
    Call::new(async move {
        tokio::time::sleep(clock::seconds(seconds)).await;
        Ok(())
    })
}
