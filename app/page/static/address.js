// What is chosen, kept in the address after its #, so that a link leads back to it.

const address = {
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name),

  number(name) {
    return /^\d+$/.test(this.get(name) ?? "") ? Number(this.get(name)) : null;
  },

  /** A null removes its name. Browsers limit how often this may be called. */
  set(changes) {
    const values = new URLSearchParams(location.hash.slice(1));
    for (const [name, value] of Object.entries(changes)) value === null ? values.delete(name) : values.set(name, value);
    if (`${values}` !== location.hash.slice(1)) history.replaceState(null, "", `#${values}`);
  },

  /** Of `groups`, each a key and its words, the key of the one that is named: by that key, as tenant=t7, or as t7. */
  group(groups) {
    const wanted = this.get("group");
    const values = (words) => words.map((word) => word.slice(word.indexOf("=") + 1));
    const named = ([key, words]) => [key, words.join(), values(words).join()].includes(wanted);
    return groups.find(named)?.[0];
  },
};
