// Airflow marks its theme on its own page. On its own, this one follows the system's.
if (parent !== window) {
  const airflow = parent.document.documentElement;
  const follow = () => {
    document.documentElement.style.colorScheme = airflow.classList.contains("dark") ? "dark" : "light";
    document.body.style.background = getComputedStyle(parent.document.body).backgroundColor;
  };
  new MutationObserver(follow).observe(airflow, { attributeFilter: ["class"] });
  follow();

  // Only Airflow's own address says which iteration of a loop is open, and it changes without an event.
  const region = (address) => {
    const query = new URLSearchParams(address.search);
    const names = ["region_id", "region_index"].filter((name) => query.has(name));
    return new URLSearchParams(names.map((name) => [name, query.get(name)])).toString();
  };
  const followRegion = () => {
    if (region(parent.location) === region(location)) setTimeout(followRegion, 200);
    else location.replace(`${location.pathname}?${region(parent.location)}`);
  };
  followRegion();

  // A link in Airflow's frame can only lead to another page inside that frame, so Airflow's page follows it.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (!link || event.defaultPrevented) return;
    event.preventDefault();
    const target = link.hasAttribute("rel") || event.ctrlKey || event.metaKey ? "_blank" : "";
    const href = link.getAttribute("href");
    Object.assign(parent.document.createElement("a"), { href, target, rel: "noreferrer" }).click();
  });
}
