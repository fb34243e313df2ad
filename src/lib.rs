//! `mqttstash._native`: the PyO3 layer, and nothing else. `python/mqttstash/_native.pyi` has its types.

// The keyword arguments of a Python call are the arguments of a Rust function.
#![allow(clippy::too_many_arguments)]

mod alarms;
mod broker;
mod call;
mod client;
mod decoders;
mod error;
mod forward;
mod functions;
mod handle;
mod import;
mod message;
mod replay;
mod rule;
mod selection;
mod series;
mod service;
mod source;
mod store;
mod table;
mod trigger;
mod value;
mod wire;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        alarms::PyAlarmRule,
        alarms::PyAlarms,
        broker::PyBroker,
        call::{Call, Counter},
        client::{PyClient, PyTls},
        decoders::{PyDecoders, check_decoder, describe_field, named_decoder, protobuf_decoder},
        forward::PyForward,
        functions::{
            aggregates, bind_duckdb, check_topic, duration, instant, limit_memory, load_config,
            next_notifications, note_fork, shown_url, sleep, sparkplug_birth_topic, sparkplug_has_values,
            topic_filter_for, topic_matches, utc_offset, wake_dispatcher,
        },
        import::{PyImportOptions, PyInput},
        message::{PyMessage, PyProperties},
        replay::PyReplay,
        rule::PyRule,
        selection::PySelection,
        series::PySeriesOptions,
        service::{PyServiceRequest, PyServiceRequests, ask_service},
        source::{PyFollower, PyMessageSet, PySource, PyStream},
        store::{PyArchive, PyStashInfo, PyStore},
        table::PyTable,
        trigger::PyTrigger,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
