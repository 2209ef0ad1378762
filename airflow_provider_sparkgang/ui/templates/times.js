// Airflow keeps the user's choice here, as JSON. Until there is one, it takes the browser's time zone.
function timeZone() {
  try {
    const chosen = JSON.parse(localStorage.getItem("timezone")) ?? undefined;
    return new Intl.DateTimeFormat("en", { timeZone: chosen }).resolvedOptions().timeZone;
  } catch {
    return "UTC";
  }
}

// The server writes each <time> in UTC. One with data-short has no seconds, and no date if it is today's.
function showTimes(root) {
  const format = new Intl.DateTimeFormat("en-US", {
    timeZone: timeZone(),
    timeZoneName: "short",
    hourCycle: "h23",
    year: "numeric",
    ...Object.fromEntries(["month", "day", "hour", "minute", "second"].map((name) => [name, "2-digit"])),
  });
  const partsOf = (date) => Object.fromEntries(format.formatToParts(date).map((part) => [part.type, part.value]));
  const dayOf = (parts) => `${parts.year}-${parts.month}-${parts.day}`;
  const today = dayOf(partsOf(new Date()));

  for (const element of root.querySelectorAll("time[datetime]")) {
    const parts = partsOf(new Date(element.dateTime));
    const isShort = element.hasAttribute("data-short");
    const day = isShort && dayOf(parts) === today ? "" : `${dayOf(parts)} `;
    const seconds = isShort ? "" : `:${parts.second}`;
    element.textContent = `${day}${parts.hour}:${parts.minute}${seconds} ${parts.timeZoneName}`;
  }
}

showTimes(document);
addEventListener("storage", (event) => event.key === "timezone" && showTimes(document));
