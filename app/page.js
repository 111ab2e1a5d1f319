if (!window.logscopeIsInstalled) {
  window.logscopeIsInstalled = true;

  // A link adds one step to the history, and Streamlit then draws that address as it does after Back.
  document.addEventListener("click", (event) => {
    const link = event.target.closest(".logscope a[href]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (link.pathname !== location.pathname || link.getAttribute("href").startsWith("./")) {
      document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
    }
    if (link.href !== location.href) history.pushState({}, "", link.href);
    window.dispatchEvent(new PopStateEvent("popstate"));
    shown = null;
    reveal();
  });

  // The element marked `data-reveal` is scrolled to once for each address, when the page around it is complete.
  let shown = null;
  // A link of the class `followed` is followed at once.
  const reveal = () => {
    const onward = document.querySelector("[data-test-script-state=notRunning] .logscope a.followed");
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
