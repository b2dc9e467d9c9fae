// Quarto's search fetches its index, which a browser refuses to do from a folder. So the index is loaded as a script.
{
  const index = new URL("search-index.js", document.currentScript.src), fetched = window.fetch;
  window.shownWarning = true; // Quarto's, that search needs a server
  window.fetch = (address, ...rest) => !String(address).endsWith("search.json") ? fetched(address, ...rest)
    : new Promise((resolve, onerror) => {
      const onload = () => resolve(new Response(JSON.stringify(window.searchIndex)));
      document.head.append(Object.assign(document.createElement("script"), { src: index, onload, onerror }));
    });
}
