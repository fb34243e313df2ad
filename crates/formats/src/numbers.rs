//! Decimal numbers, read exactly where a float would lose a time's microseconds.

/// The number times 10⁹, from text such as `12`, `12,5` or `1.25e+1`.
pub fn billionths(text: &str) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let places = usize::try_from(9 + i32::from(exponent.parse::<i8>().ok()?)).ok()?;
    let is_number = !whole.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit());
    format!("{whole}{fraction:0<places$.places$}").parse().ok().filter(|_| is_number)
}

/// Data frames and spreadsheets write whole numbers as `1.0` or `3.6e3`.
pub fn whole(text: &str) -> Option<i128> {
    // In `1,000` and `1.000` the mark may separate thousands.
    let may_be_grouped =
        text.split_once(['.', ',']).is_some_and(|(_, rest)| rest.len() == 3 && !rest.contains(['e', 'E']));
    billionths(text)
        .filter(|number| number % 1_000_000_000 == 0 && !may_be_grouped)
        .map(|number| number / 1_000_000_000)
}

/// A spreadsheet shows, and saves, a long number with six digits at most.
pub fn is_rounded(text: &str) -> bool {
    text.split_once(['e', 'E'])
        .is_some_and(|(mantissa, _)| mantissa.bytes().filter(u8::is_ascii_digit).count() <= 6)
}
