// `logscope` holds the pages' paths, those of them that take the filters, and the filters' parameters.
if (!window.logscopeIsInstalled) {
  window.logscopeIsInstalled = true;
  const { pages, filteredPages, filterNames } = logscope;
  const pageOf = (place) => place.pathname.split("/").pop();

  // A link adds one step to the history, and Streamlit then draws that address as it does after Back.
  const open = (address, isNewPage) => {
    if (isNewPage) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
    if (address !== location.href) history.pushState({}, "", address);
    window.dispatchEvent(new PopStateEvent("popstate"));
  };

  let filters = "";
  const noteFilters = () => {
    if (!filteredPages.includes(pageOf(location))) return;
    filters = String(new URLSearchParams([...new URLSearchParams(location.search)].filter(([name]) => filterNames.includes(name))));
  };

  const onClick = (event) => {
    // The second click of a double click would send a form that the first has emptied.
    if (event.detail > 1 && event.target.closest("[data-testid=stFormSubmitButton]")) return event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    noteFilters();
    const item = event.target.closest("a[data-testid=stTopNavLink], a[data-testid=stSidebarNavLink]");
    const link = event.target.closest(".logscope a[href]");
    if (item && filters && filteredPages.includes(pageOf(item))) {
      event.preventDefault();
      event.stopPropagation();
      open(`${item.origin}${item.pathname}?${filters}`, true);
    } else if (link) {
      event.preventDefault();
      open(link.href, link.getAttribute("href").startsWith("./"));
      if (!link.matches(".stays")) shown = null;
      reveal();
    }
  };
  document.addEventListener("click", onClick, { capture: true });

  // Streamlit keeps the chosen theme under the path that was loaded, so each page would have its own.
  const setItem = Storage.prototype.setItem;
  Storage.prototype.setItem = function (key, value) {
    const [, start, end] = /^(stActiveTheme-.*\/)[^/]*?(-v\d+)$/.exec(key) ?? [];
    for (const own of start ? pages.map((page) => start + page + end) : [key]) setItem.call(this, own, value);
  };

  // The element marked `data-reveal` is scrolled to once for each address, when the page around it is complete.
  let shown = null;
  // A link of the class `followed` is followed at once.
  const reveal = () => {
    const onward = document.querySelector(".logscope a.followed");
    onward?.classList.remove("followed");
    onward?.click();
    const target = document.querySelector("[data-test-script-state=notRunning] [data-reveal]");
    if (!document.querySelector("[data-reveal]")) shown = null;
    if (!target || shown === target.dataset.reveal || document.querySelector("[data-testid=stSkeleton]")) return;
    shown = target.dataset.reveal;
    target.scrollIntoView({ block: target.matches("tr") ? "center" : "start" });
  };
  new MutationObserver(reveal).observe(document.body, {
    childList: true,
    subtree: true,
    attributeFilter: ["data-test-script-state"],
  });
}
