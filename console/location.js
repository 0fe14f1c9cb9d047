// The page and its parameters, which the address holds after its `#`.

/** @returns {{page: string, parameters: URLSearchParams}} */
export function here() {
  const [, page = "", query = ""] = /^#\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, parameters: new URLSearchParams(query) };
}

/**
 * Writes parameters into the present address, so that Back and a reload find them. An empty value removes one.
 * @param {Record<string, string>} changes
 */
export function remember(changes) {
  const { page, parameters } = here();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") parameters.delete(name);
    else parameters.set(name, value);
  }
  history.replaceState(null, "", parameters.size > 0 ? `#/${page}?${parameters}` : `#/${page}`);
}
