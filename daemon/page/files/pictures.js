// The pictures that wait to go with the next message: pasted or dropped. Each is a data: URL.
import { byId, element } from "./dom.js";

const READABLE = ["image/jpeg", "image/png", "image/webp"];

let waiting = [];

export const thumbnail = (url) => element("img", { className: "picture", src: url, alt: "Your picture" });

function show() {
  const remover = (index) => () => {
    waiting.splice(index, 1);
    show();
    byId("question").focus();
  };
  const button = (url, index) =>
    element("button", { type: "button", ariaLabel: `Remove picture ${index + 1}`, title: "Remove", onclick: remover(index) }, thumbnail(url));
  byId("pictures").replaceChildren(...waiting.map(button));
}

function complain(message) {
  byId("picture-error").textContent = message;
  byId("picture-error").hidden = !message;
}

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

async function add(files) {
  complain("");
  for (const file of [...files]) {
    try {
      // A file without a known ending has no type, and the daemon goes by the bytes anyway.
      if (file.type && !READABLE.includes(file.type)) throw new Error("only JPEG, PNG and WebP pictures can be read");
      const url = await dataUrl(file);
      waiting.push(url);
    } catch (error) {
      complain(`${file.name} is left out: ${error.message}`);
    }
  }
  show();
}

export function takePictures() {
  const taken = waiting;
  waiting = [];
  complain("");
  show();
  return taken;
}

export function returnPictures(urls) {
  waiting.unshift(...urls);
  show();
}

export function startPictures() {
  // An office program copies text together with a picture of it.
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    add(files);
  });
  document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    add(event.dataTransfer.files);
    byId("question").focus();
  });
}
