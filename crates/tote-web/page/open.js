// A notice's link has no token, so it works only in a browser that has been to the page.
const page = localStorage.getItem("page");
if (page) location.replace(page + location.hash);
