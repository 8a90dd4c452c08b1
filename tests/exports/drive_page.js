// Uses an exported page as a reader would, and leaves what it saw in the title.
{
  const text = (id) => document.getElementById(id).textContent, box = canvas.getBoundingClientRect();
  const colours = () => new Set(new Uint32Array(pen.getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size;
  const seen = { whole: text("range"), colours: colours(), legend: text("legend"), findings: text("findings") };
  dispatchEvent(new KeyboardEvent("keydown", { key: "w" }));
  seen.zoomed = text("range");
  document.getElementById("fit").click();
  seen.reset = text("range");
  document.querySelector("#findings button")?.click();
  seen.finding = text("range");
  canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + box.width / 2, clientY: box.top + 50 }));
  seen.tip = text("tip");
  seen.verdict = document.querySelector(".verdict").textContent;
  seen.sections = [...document.querySelectorAll("section")].filter((each) => each.offsetHeight > 60).map((each) => each.firstChild.textContent);
  seen.elements = document.querySelectorAll("img, b[id]").length;
  document.title = encodeURIComponent(JSON.stringify(seen));
}
