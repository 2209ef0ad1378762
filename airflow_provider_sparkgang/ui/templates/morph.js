// Makes a node equal to another by changing only what differs, so that focus, selection and scrolling stay.
// An element with data-keep stands for whatever is shown in its place.
function morph(shown, next) {
  if (shown.nodeType === Node.ELEMENT_NODE) {
    if (next.hasAttribute("data-keep")) return shown;
    morphAttributes(shown, next);
    morphChildren(shown, next);
  } else if (shown.data !== next.data) {
    morphText(shown, next);
  }
  return shown;
}

function morphAttributes(shown, next) {
  for (const name of shown.getAttributeNames()) {
    if (!next.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

// Word by word, since a name that is selected can share its sentence with numbers that change.
function morphText(shown, next) {
  const words = (node) => node.data.split(/(?=\s)/);
  const oldWords = words(shown);
  let offset = 0;
  for (const [index, word] of words(next).entries()) {
    const oldWord = oldWords[index] ?? "";
    if (word !== oldWord) shown.replaceData(offset, oldWord.length, word);
    offset += word.length;
  }
  shown.deleteData(offset, shown.length - offset);
}

function morphChildren(shown, next) {
  // Children with the same tag and id are paired in their order.
  const kind = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const unpaired = Map.groupBy(shown.childNodes, kind);
  const children = [...next.childNodes].map((child) => {
    const partner = unpaired.get(kind(child))?.shift();
    return partner ? morph(partner, child) : child;
  });
  for (const child of [...unpaired.values()].flat()) child.remove();

  // A node that moves loses its focus and selection, so the others move around it.
  const selected = getSelection().isCollapsed ? null : getSelection().anchorNode;
  const fixed = children.find((child) => child.contains(selected) || child.contains(document.activeElement));
  let place = shown.firstChild;
  for (const child of children) {
    if (child === place || child === fixed) place = child.nextSibling;
    else shown.insertBefore(child, place);
  }
}
