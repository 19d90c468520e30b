//! The application: it writes orders to MongoDB and knows nothing of Deltaline.

use std::time::Duration;

use anyhow::Result;
use bson::{DateTime, Document, doc};
use mongodb::Collection;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

const CUSTOMERS: [&str; 7] = ["Amara", "Bruno", "Chen", "Dagny", "Emeka", "Farah", "Goran"];
const DISHES: [&str; 5] = ["ramen", "tacos", "dal", "pierogi", "falafel"];

pub struct Shop {
    orders: Collection<Document>,
    closing: CancellationToken,
    trade: JoinHandle<Result<u64>>,
}

impl Shop {
    /// Stores the earlier orders, then takes a hundred a second.
    pub async fn open(orders: Collection<Document>, earlier: u64) -> Result<Self> {
        let earlier = i64::try_from(earlier)?;
        orders.insert_many((1..=earlier).map(order)).await?;
        let closing = CancellationToken::new();
        let trade = tokio::spawn(trade(orders.clone(), earlier, closing.clone()));
        Ok(Self { orders, closing, trade })
    }

    pub async fn orders(&self) -> Result<u64> {
        Ok(self.orders.count_documents(doc! {}).await?)
    }

    /// Returns the number of writes since the shop opened.
    pub async fn close(self) -> Result<u64> {
        self.closing.cancel();
        self.trade.await?
    }
}

/// Each new order is followed by changes to earlier ones, which reach Deltaline as deltas.
async fn trade(orders: Collection<Document>, mut latest: i64, closing: CancellationToken) -> Result<u64> {
    let mut writes = 0;
    let mut customers = tokio::time::interval(Duration::from_millis(10));
    customers.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while closing.run_until_cancelled(customers.tick()).await.is_some() {
        latest += 1;
        orders.insert_one(order(latest)).await?;
        let paid = doc! { "$set": { "status": "paid" }, "$push": { "items": "tea" }, "$inc": { "cents": 250 } };
        writes += 1 + orders.update_one(doc! { "_id": latest - 2 }, paid).await?.modified_count;
        let delivered = doc! { "$set": { "status": "delivered" }, "$unset": { "note": "" } };
        writes += orders.update_one(doc! { "_id": latest - 4 }, delivered).await?.modified_count;
        if latest % 10 == 0 {
            writes += orders.delete_one(doc! { "_id": latest - 3 }).await?.deleted_count;
        }
    }
    Ok(writes)
}

fn order(number: i64) -> Document {
    let index = number.unsigned_abs() as usize;
    doc! {
        "_id": number,
        "customer": CUSTOMERS[index % CUSTOMERS.len()],
        "status": "placed",
        "items": [DISHES[index % DISHES.len()]],
        "cents": 900 + number % 7 * 150,
        "note": "ring twice",
        "placed_at": DateTime::now(),
    }
}
