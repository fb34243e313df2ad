//! What a reading says: a number, text, or that the value is unknown.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use decode::{Field, LONGEST_EXACT, Value, is_unknown, quantity, switch_state};

#[derive(Clone, Debug)]
pub enum Content {
    Unknown,
    Integer(i64),
    Float(f64),
    Flag(bool),
    /// It may spell a number. Whether it counts as one depends on the rest of its column.
    Text(Arc<Text>),
}

#[derive(Debug)]
pub struct Text {
    text: Box<str>,
    number: Option<f64>,
    unit: Option<Box<str>>,
    is_switch: bool,
}

impl Content {
    /// The error says why the value is of no use, and completes "… is".
    #[inline]
    pub fn of(value: &Value) -> Result<Self, &'static str> {
        Ok(match value {
            Value::Float(number) => Self::Float(*number),
            Value::Integer(number) if number.unsigned_abs() <= LONGEST_EXACT => Self::Integer(*number as i64),
            Value::Null => Self::Unknown,
            Value::Bool(flag) => Self::Flag(*flag),
            _ => {
                Self::check(value)?;
                let (text, switch) = (value.text(), switch_state(value));
                let (number, unit) = quantity(&text).unzip();
                Self::Text(Arc::new(Text {
                    number: number.or(switch.map(f64::from)),
                    unit: unit.filter(|unit| !unit.is_empty()).map(Into::into),
                    is_switch: switch.is_some(),
                    text: text.into(),
                }))
            }
        })
    }

    /// Fails as `of` does.
    pub fn check(value: &Value) -> Result<(), &'static str> {
        match value {
            Value::Null => Ok(()),
            _ if is_unknown(value) => Err(Self::why_unknown(value)),
            Value::List(_) => Err("a list, and no element or each= was named"),
            Value::Map(_) | Value::Bytes(_) => Err("neither a number nor text"),
            _ => Ok(()),
        }
    }

    /// For a value that says "unknown" in another way than by null.
    pub fn why_unknown(value: &Value) -> &'static str {
        match value {
            Value::Invalid => "not valid by its Field or its decoder",
            _ => "a placeholder for no reading",
        }
    }

    /// A `Field` of type text spells no number, whatever it looks like.
    #[inline]
    pub fn typed_by(self, field: Option<&Field>) -> Self {
        match self {
            Self::Text(text) if text.number.is_some() && field.is_some_and(Field::is_text) => {
                Self::Text(Arc::new(Text {
                    text: text.text.clone(),
                    number: None,
                    unit: None,
                    is_switch: false,
                }))
            }
            other => other,
        }
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Unknown => Value::Null,
            Self::Integer(number) => Value::Integer((*number).into()),
            Self::Float(number) => Value::Float(*number),
            Self::Flag(flag) => Value::Bool(*flag),
            Self::Text(text) => Value::Text(Cow::Borrowed(&text.text)),
        }
    }

    #[inline]
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown)
    }

    #[inline]
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Integer(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            Self::Flag(flag) => Some(f64::from(*flag)),
            Self::Text(text) => text.number,
        }
    }

    pub fn text(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Unknown => return None,
            Self::Integer(number) => number.to_string().into(),
            Self::Float(number) => Value::Float(*number).json().into(),
            Self::Flag(flag) => flag.to_string().into(),
            Self::Text(text) => Cow::Borrowed(&*text.text),
        })
    }

    #[inline]
    pub fn unit(&self) -> Option<&str> {
        if let Self::Text(text) = self { text.unit.as_deref() } else { None }
    }

    /// `ON`, `OFF`, true and false, which fit among numbers and among states alike.
    #[inline]
    pub fn is_switch(&self) -> bool {
        matches!(self, Self::Flag(_)) || matches!(self, Self::Text(text) if text.is_switch)
    }

    /// Many encoders write 20.0 as 20.
    fn identity(&self) -> (bool, Option<u64>, Option<&str>) {
        match self {
            Self::Text(text) => (false, None, Some(&text.text)),
            _ => (self.is_switch(), self.number().map(|number| (number + 0.0).to_bits()), None),
        }
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Content {}

impl Hash for Content {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
