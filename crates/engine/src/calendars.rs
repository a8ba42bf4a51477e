//! Saving and reading business calendars.

use fermata_core::json::{Value, json};
use fermata_core::{Error, read_calendar};
use fermata_store::Kind;
use fermata_time::{Holidays, MAX_DURATION, Zone, read_holidays};

use crate::documents::{all, existing, parse, put};
use crate::{Engine, Result};

impl Engine {
    /// Creates or replaces it. Waits that are parked keep their moments.
    pub async fn save_calendar(&self, mut calendar: Value) -> Result<Value> {
        let (name, _) = read_calendar(&mut calendar)?;
        let edit = put(Kind::Calendar, name, &calendar);
        self.edit(|_, _| Ok(vec![edit])).await.map(|()| calendar)
    }

    /// Replaces a calendar's holidays with those of an iCalendar file.
    pub async fn import_holidays(&self, name: String, file: String) -> Result<Holidays> {
        let holidays = self.read(move |reader, _| {
            let last_year = Zone::default().date_at(reader.state()?.now + MAX_DURATION).year();
            Ok(read_holidays(&file, last_year).map_err(|cause| Error::invalid("body", cause))?)
        });
        let holidays = holidays.await?;
        let days: Vec<_> = holidays.days.iter().map(ToString::to_string).collect();
        self.edit(move |reader, _| {
            let mut calendar = parse(&existing(reader, Kind::Calendar, &name)?)?;
            calendar["holidays"] = json!(days);
            // A calendar that cannot be read would stop every transaction.
            read_calendar(&mut calendar)?;
            Ok(vec![put(Kind::Calendar, name, calendar)])
        })
        .await?;
        Ok(holidays)
    }

    pub async fn calendar(&self, name: String) -> Result<Value> {
        self.read(move |reader, _| parse(&existing(reader, Kind::Calendar, &name)?)).await
    }

    pub async fn calendars(&self) -> Result<Vec<Value>> {
        self.read(|reader, _| all(reader, Kind::Calendar)).await
    }

    pub async fn delete_calendar(&self, name: String) -> Result<()> {
        self.delete(Kind::Calendar, name).await
    }
}
