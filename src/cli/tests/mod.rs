mod manual;
mod output;
mod selector;
