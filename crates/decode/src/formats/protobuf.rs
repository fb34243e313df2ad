//! Protobuf messages, by a schema that is read at run time.

use std::path::{Path, PathBuf};

use model::error::{Error, Result, bail, error, quoted};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage};

use crate::Value;
use crate::limits::{Decoded, Undecodable, ValueCount, check_binary_size};

const NOT_THIS_MESSAGE: Undecodable = Undecodable("not this protobuf message");
/// The schema is saved with the stash, whose settings every reader fetches.
const LARGEST_SCHEMA: usize = 1 << 20;

/// The descriptor set of a `.proto` file and its imports, or the content of a file that is one already.
pub fn read_schema(path: &Path, include: &[PathBuf]) -> Result<Vec<u8>> {
    let size = path.metadata().map_err(|cause| Error::file(path, cause))?.len();
    let too_large = || error!(InvalidInput, "the schema in {} is larger than 1 MiB", path.display());
    if size > 16 * LARGEST_SCHEMA as u64 {
        return Err(too_large());
    }
    let schema = if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("proto")) {
        let path = std::path::absolute(path)?;
        let include = include.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
        let compile = || {
            let mut compiler =
                protox::Compiler::new(include.iter().map(PathBuf::as_path).chain(path.parent()))?;
            Ok::<_, protox::Error>(
                compiler.include_imports(true).open_file(&path)?.encode_file_descriptor_set(),
            )
        };
        // protox's debug form has the file, line and column.
        compile().map_err(|cause| error!(InvalidInput, "{cause:?}"))?
    } else {
        let content = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
        if DescriptorPool::decode(content.as_slice()).is_err() {
            bail!(
                InvalidInput,
                "{} is neither named *.proto nor a descriptor set with its imports",
                path.display()
            );
        }
        content
    };
    if schema.len() > LARGEST_SCHEMA { Err(too_large()) } else { Ok(schema) }
}

/// `name` may leave out the package where that is unambiguous.
pub fn find_message(schema: &[u8], name: &str) -> Result<MessageDescriptor> {
    let pool = DescriptorPool::decode(schema)
        .map_err(|cause| error!(InvalidInput, "the protobuf schema is damaged: {cause}"))?;
    let mut short = pool.all_messages().filter(|message| message.name() == name);
    pool.get_message_by_name(name).or(short.next().filter(|_| short.next().is_none())).ok_or_else(|| {
        let own = pool
            .all_messages()
            .filter(|message| !message.is_map_entry() && message.package_name() != "google.protobuf");
        let known: Vec<_> = own.take(30).map(|message| quoted(message.full_name())).collect();
        error!(InvalidInput, "the schema has no message {}; it has {}", quoted(name), known.join(", "))
    })
}

pub fn decode(descriptor: &MessageDescriptor, payload: &[u8]) -> Decoded<Value<'static>> {
    check_binary_size(payload)?;
    let decoded = DynamicMessage::decode(descriptor.clone(), payload).map_err(|_| NOT_THIS_MESSAGE)?;
    // It would read as all zeros.
    if decoded.fields().next().is_none() && decoded.unknown_fields().next().is_some() {
        return Err(NOT_THIS_MESSAGE);
    }
    message(&decoded, 0, &mut ValueCount::default())
}

fn message(decoded: &DynamicMessage, depth: usize, count: &mut ValueCount) -> Decoded<Value<'static>> {
    let (descriptor, mut members) = (decoded.descriptor(), Vec::new());
    // proto3 does not send a zero, so an absent field is one unless the schema can tell the two apart.
    for field in descriptor.fields().filter(|field| !field.supports_presence() || decoded.has_field(field)) {
        members.push((
            field.name().to_owned().into(),
            convert(&decoded.get_field(&field), &field.kind(), depth + 1, count)?,
        ));
    }
    Ok(match (descriptor.full_name().strip_prefix("google.protobuf."), &members[..]) {
        (Some("Timestamp"), [(_, Value::Integer(seconds)), (_, Value::Integer(nanos))]) => {
            Value::time(seconds * 1_000_000 + nanos / 1000)
        }
        (Some("Duration"), [(_, Value::Integer(seconds)), (_, Value::Integer(nanos))]) => {
            Value::float(*seconds as f64 + *nanos as f64 / 1e9)
        }
        (Some("Value"), []) => Value::Null,
        (Some("Value"), [(kind, _)]) if kind == "null_value" => Value::Null,
        // The wrappers, such as DoubleValue.
        (Some(name), [_]) if name.ends_with("Value") || name == "Struct" => members.remove(0).1,
        (Some("Any"), [(_, Value::Text(url)), (_, Value::Bytes(bytes))])
            if let Some(kind) = url
                .rsplit('/')
                .next()
                .and_then(|name| descriptor.parent_pool().get_message_by_name(name)) =>
        {
            // Each level copies all that is within it.
            count.add(bytes.len() / 16)?;
            message(&DynamicMessage::decode(kind, &**bytes).map_err(|_| NOT_THIS_MESSAGE)?, depth + 1, count)?
        }
        _ => Value::Map(members),
    })
}

fn convert(
    value: &prost_reflect::Value,
    kind: &Kind,
    depth: usize,
    count: &mut ValueCount,
) -> Decoded<Value<'static>> {
    use prost_reflect::Value as Field;
    count.add_at_depth(depth)?;
    Ok(match value {
        Field::Bool(flag) => Value::Bool(*flag),
        Field::I32(number) => Value::Integer((*number).into()),
        Field::I64(number) => Value::Integer((*number).into()),
        Field::U32(number) => Value::Integer((*number).into()),
        Field::U64(number) => Value::Integer((*number).into()),
        Field::F32(number) => Value::single(*number),
        Field::F64(number) => Value::float(*number),
        Field::String(text) => Value::Text(text.clone().into()),
        Field::Bytes(bytes) => Value::Bytes(bytes.to_vec().into()),
        Field::EnumNumber(number) => match kind.as_enum().and_then(|names| names.get_value(*number)) {
            Some(known) => Value::Text(known.name().to_owned().into()),
            None => Value::Integer((*number).into()),
        },
        Field::Message(inner) => message(inner, depth, count)?,
        Field::List(items) => Value::List(
            items.iter().map(|item| convert(item, kind, depth + 1, count)).collect::<Decoded<_>>()?,
        ),
        Field::Map(entries) => {
            let kind = kind.as_message().map_or(Kind::Bytes, |entry| entry.map_entry_value_field().kind());
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let mut inner = |value: &Field| convert(value, &kind, depth + 1, count);
            let members = entries
                .into_iter()
                .map(|(key, value)| Ok((inner(&key.clone().into())?.into_key(), inner(value)?)));
            Value::Map(members.collect::<Decoded<_>>()?)
        }
    })
}
