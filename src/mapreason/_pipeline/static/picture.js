// The viewer's elements and zoomable pictures. All that comes from a run is put on the page as text, never as markup.

function element(tag, properties, ...children) {
  const made = Object.assign(
    document.createElement(tag),
    typeof properties === "string" ? { className: properties } : properties,
  );
  made.append(...children.flat(2).filter(Boolean));
  return made;
}
const button = (text, title, onclick) => element("button", { type: "button", title, ariaLabel: title, onclick }, text);

/** A picture in a scrolling pane, under any `marks`. With no address, the marks stand alone. */
function picture(source, address, name, marks = []) {
  const image = element("img", { alt: name, draggable: false });
  const sheet = element("div", "sheet", address !== undefined && image, marks);
  const pane = element("div", { className: "pane", tabIndex: 0 }, sheet);
  let [scale, reach] = [1, 0];
  /** About a point of the screen, which stays where it is. */
  function zoom(factor, at) {
    const [frame, before] = [pane.getBoundingClientRect(), sheet.getBoundingClientRect()];
    const [x, y] = at ? [at.clientX, at.clientY] : [frame.x + frame.width / 2, frame.y + frame.height / 2];
    const closest = Math.max(2, (4 * image.naturalWidth * scale) / before.width);
    sheet.style.setProperty("--zoom", (scale = Math.min(Math.max(scale * factor, 1), closest)));
    const after = sheet.getBoundingClientRect();
    const grown = after.width / before.width;
    pane.scrollBy(after.x + (x - before.x) * grown - x, after.y + (y - before.y) * grown - y);
  }
  pane.ondblclick = (event) => zoom(event.shiftKey ? 0.5 : 2, event);
  pane.onwheel = (event) => {
    if (!event.ctrlKey) return; // A touchpad's pinch comes with Ctrl too.
    event.preventDefault();
    zoom(2 ** Math.max(-1, Math.min(1, -event.deltaY / 100)), event);
  };
  pane.onpointermove = ({ pointerType, buttons, movementX, movementY }) => {
    if (pointerType === "mouse" && buttons === 1) pane.scrollBy(-movementX, -movementY);
  };
  for (const type of ["touchstart", "touchmove"]) {
    pane.addEventListener(
      type,
      ({ touches: [one, other] }) => {
        const now = other ? Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) : 0;
        if (now && reach)
          zoom(now / reach, { clientX: (one.clientX + other.clientX) / 2, clientY: (one.clientY + other.clientY) / 2 });
        reach = now;
      },
      { passive: true },
    );
  }
  const tools = [
    button("−", "Zoom out", () => zoom(1 / 1.6)),
    button("+", "Zoom in", () => zoom(1.6)),
    button("Fit", "Fit", () => zoom(0)),
    button("1:1", "Full size", () => zoom(image.naturalWidth / sheet.clientWidth)),
    document.fullscreenEnabled &&
      button("⤢", "Full screen", () =>
        document.fullscreenElement ? document.exitFullscreen() : figure.requestFullscreen(),
      ),
  ];
  const figure = element("figure", {}, element("figcaption", {}, element("span", {}, name), address && tools), pane);
  image.onload = () => {
    pane.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
    if (image.src.startsWith("blob:")) URL.revokeObjectURL(image.src);
  };
  image.onerror = () => {
    const why = address.startsWith("..") ? source.lost : "This picture's file is gone or cannot be read.";
    figure.replaceChildren(element("figcaption", {}, name), element("p", "lost", why));
  };
  if (address !== undefined)
    source.image(address).then((url) => (url ? (image.src = url) : image.onerror()), image.onerror);
  return figure;
}
