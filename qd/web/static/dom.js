// Building and updating elements. A string always becomes a text node: nothing in the dashboard parses HTML.

/** For each element, its handlers by the type of event, so that `patch` can exchange them. */
const handlers = new WeakMap();
const dispatch = (event) => handlers.get(event.currentTarget)[event.type]?.(event);

function listen(node, byType) {
  handlers.set(node, byType);
  for (const type of Object.keys(byType)) node.addEventListener(type, dispatch);
}

function setAttribute(node, name, value) {
  // The content policy forbids the attribute, but not the property.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

function fill(node, attributes, children) {
  const byType = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") byType[name.slice("on".length)] = value;
    else if (value !== false && value != null) setAttribute(node, name, value === true ? "" : value);
  }
  listen(node, byType);
  return replace(node, children);
}

/** Children may be nested in arrays; those that are false, 0, empty or missing are left out. */
const nodesOf = (children) =>
  children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(child)));

export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function replace(node, ...children) {
  node.replaceChildren(...nodesOf(children));
  return node;
}

/**
 * As `replace`, but changes only what differs, so that the focus and a selection survive and a screen reader
 * repeats nothing. The children are only a model: keep no reference to them. Those with a `data-key` are
 * matched by it, and the others by their order.
 */
export function patch(node, ...children) {
  const focused = document.activeElement;
  patchChildren(node, nodesOf(children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  return node;
}

function patchChildren(parent, models) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const wanted = models.map((model) => {
    const present = unused.get(identity(model))?.shift();
    return present ? patchNode(present, model) : model;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchNode(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  // What the user has opened or begun is not in the model.
  const kept = node.ariaBusy ? ["aria-busy", "aria-disabled"] : ["open"];
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name) && !kept.includes(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) setAttribute(node, name, value);
  }
  listen(node, handlers.get(model) ?? {});
  patchChildren(node, [...model.childNodes]);
  return node;
}

export function button(label, onclick, kind) {
  return h("button", { type: "button", class: kind, onclick }, label);
}
