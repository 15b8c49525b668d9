//! Limits on a host or a namespace.

use engine::Rate;

use super::field::{Field, Result, Section};
use super::notes::Notes;
use crate::keys;
use crate::units::parse_bandwidth;

pub fn read(section: &Section, notes: &mut Notes) -> Result<Rate> {
    let Some(limits) = section.read("limits", |field| field.section(keys::RATE))? else {
        return Ok(Rate::default());
    };
    Ok(Rate {
        iops: limits.read("iops", Field::number)?,
        bytes_per_second: limits.read("bandwidth", |field| bandwidth(field, notes))?,
    })
}

fn bandwidth(field: Field, notes: &mut Notes) -> Result<u64> {
    let bandwidth = field.parse(parse_bandwidth)?;
    if bandwidth.bytes == 0 {
        return Err(field.invalid("remove the key to have no limit"));
    }
    if bandwidth.may_mean_bits {
        let cause = format!("`{}` is taken as bytes a second, not bits", field.text()?);
        notes.warnings.push(field.error(cause, "end it with `B` for bytes, or `bit` for bits"));
    }
    Ok(bandwidth.bytes)
}
