const REFRESH_SECONDS = 5;
// After the first the page says that it is out of date, and after the second it asks anew.
const SLOW_SECONDS = 5;
const GIVE_UP_SECONDS = 60;

const main = document.querySelector("main");
const stale = document.getElementById("stale");
// By the id of each list that the page has had, whether it is unfolded.
const unfolded = new Map();
let updated = new Date();
let request;
let timer;

async function fetchMain(signal) {
  let reply = await fetch(location.href, { signal });
  // Airflow 3.1.0 keeps the user's token here. Later versions have a cookie.
  const token = localStorage.getItem("token");
  if (reply.status === 401 && token) {
    reply = await fetch(location.href, { signal, headers: { Authorization: `Bearer ${token}` } });
  }
  // The id tells our page from a proxy's error page or login form.
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { next: page.querySelector("main#sparkgang"), status: reply.status };
}

function show(next) {
  for (const list of main.querySelectorAll("details")) unfolded.set(list.id, list.open);
  for (const list of next.querySelectorAll("details")) list.open = unfolded.get(list.id) ?? list.open;
  showTimes(next);
  morph(main, next);
  updated = new Date();
  stale.hidden = true;
}

function sayStale(why) {
  stale.querySelector("time").dateTime = updated.toISOString();
  stale.querySelector("span").textContent = why;
  showTimes(stale);
  stale.hidden = false;
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  if (document.hidden) return;
  const own = (request = new AbortController());
  const slow = setTimeout(sayStale, SLOW_SECONDS * 1000, "Airflow has not answered yet");
  const giveUp = setTimeout(refresh, GIVE_UP_SECONDS * 1000);
  try {
    const { next, status } = await fetchMain(own.signal);
    if (next) show(next);
    else sayStale(`another page came in its place, with HTTP status ${status}`);
  } catch {
    if (!own.signal.aborted) sayStale("Airflow cannot be reached");
  }
  clearTimeout(slow);
  clearTimeout(giveUp);
  if (!own.signal.aborted) timer = setTimeout(refresh, REFRESH_SECONDS * 1000);
}

// Every page goes on, since a task that has ended can be cleared or marked at any time.
timer = setTimeout(refresh, main.hasAttribute("data-needs-login") ? 0 : REFRESH_SECONDS * 1000);
document.addEventListener("visibilitychange", refresh);

// A link such as "?sort=size" asks for the same page in another form.
main.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="?"]');
  if (!link) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh();
});
