//! Sizes, counts, rates, times, addresses and lists of processors, as people write them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::DEFAULT_PORT;

const MAX_CPU: usize = 1023;

/// `10G` and `10 GiB` are binary, and `10GB` is decimal, as in `truncate`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let wrong = || "write a size such as 4096, 512MiB, 10G or 1.5TB".to_owned();
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let unit = text.trim_start_matches(|first: char| first == '.' || first.is_ascii_digit());
    let (number, unit) = text.split_at(text.len() - unit.len());
    let mut unit = unit.trim_start().chars();
    let power = match unit.next() {
        None | Some('b') if unit.as_str().is_empty() => 0,
        prefix => prefix.and_then(|prefix| "kmgtpe".find(prefix)).ok_or_else(wrong)? as u32 + 1,
    };
    let base: u128 = match unit.as_str() {
        "" | "i" | "ib" => 1024,
        "b" => 1000,
        _ => return Err(wrong()),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| wrong())?;
    let scale = 10u128.checked_pow(fraction.len() as u32).ok_or_else(wrong)?;
    let bytes = u128::from(digits) * base.pow(power) / scale;
    i64::try_from(bytes).map(|bytes| bytes as u64).map_err(|_| "give a size below 8 EiB".into())
}

/// `100k` and `1.5M` are decimal, and `64Ki` is binary. `100,000` and `1e5` work too.
pub fn parse_count(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let text = text.trim_end_matches("/s").trim_end_matches("iops").trim_end();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    // Elsewhere `1,5` is one and a half and `1.000` a thousand, so neither is guessed at.
    let grouped = whole.split([',', ' ']).skip(1).all(|group| group.len() == 3);
    let factor: u128 = match unit {
        "" if fraction.is_empty() => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        _ => 10u64.checked_pow(unit.strip_prefix('e')?.parse().ok()?)?.into(),
    };
    let digits: u64 = format!("{}{fraction}", whole.replace([',', ' '], "")).parse().ok()?;
    let (scaled, scale) = (u128::from(digits) * factor, 10u128.checked_pow(fraction.len() as u32)?);
    (grouped && scaled % scale == 0).then(|| (scaled / scale).try_into().ok())?
}

pub struct Bandwidth {
    pub bytes: u64,
    /// It was written as `10Gb`, which is bytes here and bits to network people.
    pub may_mean_bits: bool,
}

/// A size, or `10Gbit` or `10Gbps` for bits; each may end with `/s`.
pub fn parse_bandwidth(text: &str) -> Result<Bandwidth, String> {
    let wrong = |_| "write a rate such as 500MB, 2GiB/s or 10Gbit".to_owned();
    let without = |ends: &[&str]| {
        let lower = text.to_ascii_lowercase();
        ends.iter().find_map(|end| Some(&text[..lower.strip_suffix(end)?.len()]))
    };
    let bytes = |size: &str| parse_size(size).map_err(wrong);
    let bits = without(&["bit", "bits", "bit/s", "bits/s", "bit/sec", "bits/sec"]);
    if let Some(prefix) = bits.or_else(|| text.strip_suffix("bps")) {
        return Ok(Bandwidth { bytes: bytes(&format!("{prefix}B"))? / 8, may_mean_bits: false });
    }
    let size = without(&["/s", "/sec", "ps"]).unwrap_or(text).trim_end();
    Ok(Bandwidth { bytes: bytes(size)?, may_mean_bits: size.ends_with('b') })
}

/// As a bandwidth in the file, in bytes a second.
pub fn parse_byte_rate(text: &str) -> Result<u64, String> {
    parse_bandwidth(text).map(|bandwidth| bandwidth.bytes)
}

pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10) as usize;
    let (unit, scale) =
        (["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power], 1u64 << (10 * power));
    match bytes % scale {
        0 => format!("{} {unit}", bytes / scale),
        _ => format!("{:.1} {unit}", bytes as f64 / scale as f64),
    }
}

/// `20`, `20s` or `2min`. `off` and `0` give `None`.
pub fn parse_timeout(text: &str) -> Result<Option<Duration>, String> {
    let wrong = || "write a time from 3s to 24h, such as 20s or 2min, or `off`".to_owned();
    let text = text.trim().to_ascii_lowercase();
    if ["off", "never", "none", "no", "false"].contains(&text.as_str()) {
        return Ok(None);
    }
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = match unit {
        "ms" => 0.001,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => return Err(wrong()),
    };
    match number.trim_end().parse::<f64>().map_err(|_| wrong())? * factor {
        0.0 => Ok(None),
        // A stall is noticed only after three seconds.
        seconds @ 3.0..=86_400.0 => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(wrong()),
    }
}

/// `ADDR`, `ADDR:PORT`, `[ADDR]` or `[ADDR]:PORT`.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let address = bare
        .parse::<IpAddr>()
        .map(|ip| SocketAddr::new(ip, DEFAULT_PORT))
        .or_else(|_| text.parse());
    match address {
        Ok(address) if address.port() != 0 => Ok(address),
        _ => Err("write an IP address and, if it is not 4420, a port: 192.0.2.1:4420 or [2001:db8::1]:4420".into()),
    }
}

/// `2-5` or `0,2-3`, as the kernel writes them.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>, String> {
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<usize>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && last <= MAX_CPU => cpus.extend(first..=last),
            _ => return Err("write processor numbers such as 2-5 or 0,2,4".into()),
        }
        cpus.sort_unstable();
        cpus.dedup();
    }
    Ok(cpus)
}
