"""The application's SQLite data: generated flights, bookings and chat histories."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from random import Random
from typing import Any

type Flight = dict[str, Any]
type Booking = dict[str, Any]

DEFAULT_DATABASE = str(Path(__file__).with_name("travel.db"))
AIRLINES = ["Aurora Air", "Meridian", "Bluewing", "Solstice"]
TABLES = [
    "flights (id TEXT PRIMARY KEY, flight TEXT)",
    "bookings (key TEXT PRIMARY KEY, owner TEXT, booking TEXT)",
    "chats (owner TEXT, id TEXT, messages TEXT, PRIMARY KEY (owner, id))",
]


class Database:
    """The SQLite database. `load` and `save` implement the `Histories` protocol."""

    def __init__(self, path: str) -> None:
        self.path = path
        for table in TABLES:
            self.execute(f"CREATE TABLE IF NOT EXISTS {table}")

    def execute(self, statement: str, *values: str) -> list[Any]:
        """Execute `statement` and return its rows. A query must select one JSON column."""
        with closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
            return [json.loads(row[0]) for row in connection.execute(statement, values)]

    async def load(self, owner: str, chat_id: str) -> list[Any]:
        query = "SELECT messages FROM chats WHERE owner = ? AND id = ?"
        rows = await asyncio.to_thread(self.execute, query, owner, chat_id)
        return rows[0] if rows else []

    async def save(self, owner: str, chat_id: str, messages: list[Any]) -> None:
        await asyncio.to_thread(
            self.execute, "REPLACE INTO chats VALUES (?, ?, ?)", owner, chat_id, json.dumps(messages)
        )


@dataclass
class Agency:
    """The tools' context: database operations on behalf of one traveler."""

    database: Database
    user_id: str

    def search_flights(self, origin: str, destination: str, day: date) -> list[Flight]:
        flights = [flight for flight in generate_flights(origin, destination, day) if not has_departed(flight)]
        for flight in flights:
            self.database.execute("INSERT OR IGNORE INTO flights VALUES (?, ?)", flight["id"], json.dumps(flight))
        return flights

    def find_flight(self, flight_id: str) -> Flight | None:
        rows = self.database.execute("SELECT flight FROM flights WHERE id = ?", flight_id)
        return rows[0] if rows else None

    def create_booking(self, flight: Flight, passenger: str, key: str) -> Booking:
        booking = {"reference": key[:6].upper(), "passenger": passenger, "flight": flight}
        self.database.execute("INSERT INTO bookings VALUES (?, ?, ?)", key, self.user_id, json.dumps(booking))
        return booking

    def find_booking(self, flight_id: str, passenger: str) -> Booking | None:
        for booking in self.list_bookings():
            if booking["flight"]["id"] == flight_id and booking["passenger"].casefold() == passenger.casefold():
                return booking
        return None

    def list_bookings(self) -> list[Booking]:
        return self.database.execute("SELECT booking FROM bookings WHERE owner = ? ORDER BY rowid DESC", self.user_id)


def has_departed(flight: Flight) -> bool:
    return datetime.fromisoformat(f"{flight['day']}T{flight['departs']}") < datetime.now()


def generate_flights(origin: str, destination: str, day: date) -> list[Flight]:
    """Generate three flights, deterministically for each route and day."""
    random = Random(f"{origin}|{destination}|{day}")
    base_minutes = random.randrange(110, 260, 5)
    flights = []
    for airline, hour, stops in zip(random.sample(AIRLINES, 3), (6, 11, 15), (0, 1, 0), strict=True):
        departure_minutes = hour * 60 + random.randrange(0, 90, 5)
        minutes = base_minutes + stops * 95 + random.randrange(0, 25, 5)
        flight = {
            "id": f"{airline[0]}{random.getrandbits(32):08X}",
            "airline": airline,
            "origin": origin,
            "destination": destination,
            "day": day.isoformat(),
            "departs": format_time(departure_minutes),
            "arrives": format_time(departure_minutes + minutes),
            "minutes": minutes,
            "stops": stops,
            "bag_included": not stops,
            "price_eur": random.randrange(139, 240) - stops * 70,
        }
        flights.append(flight)
    return flights


def format_time(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"
