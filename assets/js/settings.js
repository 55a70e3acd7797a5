// What Python wrote into the page: the panels and samples, or in the HTML file all replies.

export const settings = JSON.parse(document.getElementById("settings").textContent);

export const offline = "replies" in settings;
