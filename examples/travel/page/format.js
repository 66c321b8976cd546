export function formatRoute({ origin, destination }) {
  return `${origin} to ${destination}`;
}

export function formatJourney(flight) {
  const hours = Math.floor(flight.minutes / 60);
  const minutes = String(flight.minutes % 60).padStart(2, "0");
  return `${hours}h ${minutes}m · ${flight.stops ? "1 stop" : "Direct"}`;
}

export function formatDate(day) {
  const format = { weekday: "short", day: "numeric", month: "short", year: "numeric" };
  return new Date(`${day}T12:00`).toLocaleDateString("en-GB", format);
}
