//! Sends again what failed, from each lane's first failure and in order.
//!
//! Any failure ends the connection. A new one has no paused ordering keys, and no socket that has gone silent.

use std::collections::VecDeque;

use deltaline_envelope::Message;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::{Broker, Connection, Handover, OutputError, PublishError};

/// One handover that is not wholly confirmed.
struct Flight {
    /// Published on the current connection, with no answer yet.
    awaited: VecDeque<(Message, BoxFuture<'static, Result<(), PublishError>>)>,
    /// To be published on the next.
    failed: Vec<Message>,
    confirm: oneshot::Sender<Result<(), OutputError>>,
}

/// Runs until every handover is confirmed and no more can come, or nobody waits for them any longer.
pub(super) async fn run(mut broker: impl Broker, mut handovers: mpsc::UnboundedReceiver<Handover>) {
    let mut flights = VecDeque::new();
    if let Err(error) = relay(&mut broker, &mut handovers, &mut flights).await {
        let oldest = match flights.pop_front() {
            Some(flight) => Some(flight.confirm),
            None => handovers.recv().await.map(|handover| handover.confirm),
        };
        if let Some(confirm) = oldest {
            let _ = confirm.send(Err(error));
        }
    }
}

async fn relay(
    broker: &mut impl Broker,
    handovers: &mut mpsc::UnboundedReceiver<Handover>,
    flights: &mut VecDeque<Flight>,
) -> Result<(), OutputError> {
    let (mut failures, mut pauses) = (0, crate::pauses());
    loop {
        let mut connection = broker.connect(failures).await?;
        flights.iter_mut().for_each(|flight| flight.publish(&mut *connection));
        let mut cause = None;
        while flights.front().is_none_or(|flight| flight.failed.is_empty()) {
            tokio::select! {
                Some(Handover { messages, confirm }) = handovers.recv() => {
                    let mut flight = Flight { awaited: VecDeque::new(), failed: messages, confirm };
                    flight.publish(&mut *connection);
                    flights.push_back(flight);
                }
                Some(settled) = async { Some(flights.front_mut()?.settle(&mut cause).await) } => {
                    settled?;
                    if let Some(flight) = flights.pop_front_if(|flight| flight.failed.is_empty()) {
                        let _ = flight.confirm.send(Ok(()));
                        (failures, pauses) = (0, crate::pauses());
                    }
                }
                else => return Ok(()),
            }
        }
        for flight in flights.iter_mut() {
            flight.settle(&mut cause).await?;
        }
        if flights.iter().all(|flight| flight.confirm.is_closed()) {
            return Ok(());
        }
        let messages: usize = flights.iter().map(|flight| flight.failed.len()).sum();
        tracing::warn!(cause, messages, "publishing failed; sending again on a new connection");
        failures += 1;
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}

impl Flight {
    fn publish(&mut self, connection: &mut dyn Connection) {
        for message in self.failed.drain(..) {
            let answer = connection.publish(&message);
            self.awaited.push_back((message, answer));
        }
    }

    /// Awaits every answer. Cancelling the call loses none.
    async fn settle(&mut self, cause: &mut Option<String>) -> Result<(), OutputError> {
        while let Some((_, answer)) = self.awaited.front_mut() {
            let answer = answer.await;
            let message = self.awaited.pop_front().map(|(message, _)| message);
            match answer {
                Ok(()) => continue,
                Err(PublishError::Fatal(error)) => return Err(error),
                Err(PublishError::Passing(why)) => *cause = Some(why),
                Err(PublishError::Behind) => {}
            }
            self.failed.extend(message);
        }
        Ok(())
    }
}
