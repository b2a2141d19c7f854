// Mounts the viewer in JupyterLab. A shadow root keeps its styles and Jupyter's apart.

export default {
  render({ model, el }) {
    const waiting = new Map();
    const ask = (question) =>
      new Promise((resolve, reject) => {
        const ticket = String(Math.random());
        waiting.set(ticket, ({ error }, [content]) =>
          error ? reject(new Error(error)) : resolve(new Blob([content])),
        );
        model.send({ ticket, ...question });
      });
    model.on("msg:custom", (answer, buffers) => {
      waiting.get(answer.ticket)?.(answer, buffers ?? []);
      waiting.delete(answer.ticket);
    });
    const [host, root] = [element("div", {}), element("div", { style: "--height: 40rem" })];
    host.setAttribute("data-lm-suppress-shortcuts", "true");
    host.attachShadow({ mode: "open" }).append(element("style", {}, STYLE), root);
    el.append(host);
    let reported;
    const go = mount(root, root, model.get("state"), {
      part: async (part) => JSON.parse(await (await ask({ part })).text()),
      image: async (image) => URL.createObjectURL(await ask({ image })),
      warning: model.get("warning"),
      changed(state) {
        reported = JSON.stringify(state);
        model.set("state", state);
        model.save_changes();
      },
    });
    model.on("change:state", () => JSON.stringify(model.get("state")) !== reported && go(model.get("state")));
  },
};
