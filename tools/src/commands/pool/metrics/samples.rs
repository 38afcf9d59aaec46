//! The values of one page of metrics, and their text.

use std::fmt;

use anyhow::{Context, Result};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::text;

pub type Labels<'a> = [(&'static str, &'a str)];

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, f64)>,
}

#[derive(Debug, Default)]
pub struct Samples(Vec<Family>);

impl Samples {
    pub fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        labels: &Labels<'_>,
        value: f64,
    ) {
        let index = self.0.iter().position(|family| family.name == name).unwrap_or_else(|| {
            self.0.push(Family { name, help, kind, series: Vec::new() });
            self.0.len() - 1
        });
        let labels = labels.iter().map(|&(name, value)| (name, text::escape(value)));
        self.0[index].series.push((labels.collect(), value));
    }

    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &Labels<'_>,
        value: u64,
    ) {
        self.add(Gauge, name, help, labels, value as f64);
    }

    pub fn into_page(self) -> Result<String> {
        let (mut registry, mut page) = (Registry::with_prefix("cenote"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_client::encoding::text::encode(&mut page, &registry).context("cannot encode")?;
        Ok(page)
    }
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let metric = family.encode_family(labels)?;
                match kind {
                    Counter => ConstCounter::new(*value).encode(metric)?,
                    _ => ConstGauge::new(*value).encode(metric)?,
                }
            }
        }
        Ok(())
    }
}
