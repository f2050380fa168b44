//! Answers what a script asks of the host without a call: tools, the store, `recall` and media.

use std::sync::Arc;

use serde_json::{Value, json};

use super::run::Run;
use super::store::{self, Json};
use crate::media::Media;
use crate::protocol::{Query, Shape, ToWorker};
use crate::record::{Answer, Encoded, OVERHEAD_BYTES};

impl Run {
    pub fn answer(&mut self, query: Query) {
        let began = std::time::Instant::now();
        let answer = self.look_up(&query);
        self.send_answer(&answer);
        self.script.cpu.on_host += began.elapsed();
        // Workers remember tools from run to run, so a replay may not ask about the same ones.
        let bytes = answer.as_ref().map_or_else(String::len, |value| {
            value.as_ref().map_or(0, |value| value.text.len())
        });
        if !matches!(query, Query::Tool(_)) && self.journals(bytes + OVERHEAD_BYTES) {
            self.record.journal.answers.push(answer);
        }
    }

    pub fn send_answer(&mut self, answer: &Answer) {
        let answer = answer
            .as_ref()
            .map(|value| value.as_ref().map(Encoded::payload))
            .map_err(String::as_str);
        self.script.send(&ToWorker::Answer(answer));
    }

    fn look_up(&mut self, query: &Query) -> Answer {
        let json = |value: Value| Some(Encoded::new(Shape::Json, value.to_string()));
        match *query {
            Query::Tool(name) => {
                let traits = self
                    .view
                    .resolve(crate::clip::head(name, 1024))?
                    .tool
                    .traits();
                Ok(json((!traits.is_barrier() && !traits.exclusive).into()))
            }
            Query::AllTools => {
                let tools = self
                    .view
                    .nested()
                    .map(|e| json!({ "name": e.tool.name(), "description": e.tool.description() }));
                Ok(json(tools.collect()))
            }
            Query::Load(key) => Ok(self.load(key).map(|text| Encoded {
                shape: Shape::Json,
                text,
            })),
            Query::Store { key, json } => self
                .store(key, json.map(|json| Arc::new(json.to_owned())))
                .map(|()| None),
            Query::Recall(id) => self.session.archive.lock().recall(id).map(Some),
            Query::Media { mime_type, base64 } => {
                let media = Media::checked(mime_type, base64)
                    .map_err(|why| format!("the media is refused: {why}"))?;
                self.add_media(media).map(|()| None)
            }
            #[cfg(feature = "locale")]
            Query::TimeZone => Ok(jiff::tz::TimeZone::system()
                .iana_name()
                .and_then(|name| json(name.into()))),
            #[cfg(not(feature = "locale"))]
            Query::TimeZone => Ok(None),
        }
    }

    fn load(&self, key: &str) -> Json {
        self.record
            .stored
            .get(key)
            .cloned()
            .unwrap_or_else(|| self.session.store.lock().get(key))
    }

    fn store(&mut self, key: &str, json: Json) -> Result<(), String> {
        let change = store::size(key, &json) as isize - store::size(key, &self.load(key)) as isize;
        let (limit, growth) = (
            self.limits().store_bytes,
            self.record.store_growth.saturating_add(change),
        );
        let mut store = self.session.store.lock();
        let others = store.reserved - self.store_reserved;
        if change > 0 && (store.bytes() + others).saturating_add_signed(growth) > limit {
            return Err(format!(
                "the store is full (store_bytes is {limit}). store(key, undefined) removes a value"
            ));
        }
        (self.record.store_growth, self.store_reserved) = (growth, growth.max(0) as usize);
        store.reserved = others + self.store_reserved;
        match json.is_none() && store.get(key).is_none() {
            true => self.record.stored.remove(key),
            false => self.record.stored.insert(key.to_owned(), json),
        };
        Ok(())
    }

    pub fn commit_store(&mut self) {
        for (key, json) in std::mem::take(&mut self.record.stored) {
            self.session.store.lock().set(key, json);
        }
    }

    pub fn add_media(&mut self, media: Media) -> Result<(), String> {
        let (limits, (items, bytes)) = (self.limits(), self.record.media_used);
        if items >= limits.media_items {
            return Err(format!(
                "there is too much media (media_items is {})",
                limits.media_items
            ));
        }
        if bytes + media.bytes() > limits.media_bytes {
            return Err(format!(
                "the media is too large (media_bytes is {})",
                limits.media_bytes
            ));
        }
        self.record.media_used = (items + 1, bytes + media.bytes());
        self.record.undelivered.media.push(media);
        Ok(())
    }
}
